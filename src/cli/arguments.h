#pragma once

#include <filesystem>

#include "api/example.h"
#include "cli/request.h"

namespace warploom::cli {

struct Inputs {
  Example example;
  HostArguments call;  ///< Complete, results included.
};

/// Reads what `--in` names, settles the sizes, and makes up the rest, unless something came from a file.
Inputs gather_inputs(const Request& request, const Program& program, DefaultSize default_size);

/// The array in the file that `--in` names for `buffer`, if it names one.
std::optional<Array> input_array(const Request& request, const Buffer& buffer);

/// The files that `--in` reads arrays from.
std::vector<std::filesystem::path> input_files(const Request& request);

/// Whether the word after `--in` or `--out` is a whole file of arrays, such as `weights.safetensors`.
bool names_no_parameter(const std::string& text);

}  // namespace warploom::cli
