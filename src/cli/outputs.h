#pragma once

#include "api/example.h"
#include "cli/array_file.h"
#include "cli/request.h"

namespace warploom::cli {

/// A file that `--out` names, perhaps by several paths.
struct OutputFile {
  std::filesystem::path path;
  Format format = Format::npy;
  std::map<std::string, std::size_t> parameters;
};

/// Refuses, before anything runs, what could not be saved or would destroy part of an input.
std::vector<OutputFile> requested_outputs(const Request& request, const Kernel& kernel);
void save_outputs(const std::vector<OutputFile>& outputs, const HostArguments& call);

}  // namespace warploom::cli
