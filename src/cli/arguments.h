#pragma once

#include "api/example.h"
#include "cli/request.h"

namespace warploom::cli {

struct Inputs {
  Example example;
  HostArguments call;  ///< Complete, results included.
};

/// Reads what `--in` names, settles the sizes, and makes up the rest.
Inputs gather_inputs(const Request& request, const Program& program, DefaultSize default_size);

/// The shape in the file that `--in` names for `buffer`, if it names one.
std::optional<std::vector<std::int64_t>> input_shape(const Request& request, const Buffer& buffer);

/// For each file that `--out` names, the parameters that go into it.
using Outputs = std::map<std::string, std::vector<std::size_t>>;
Outputs requested_outputs(const Request& request, const Kernel& kernel);
void save_outputs(const Outputs& outputs, const Kernel& kernel, const HostArguments& call);

}  // namespace warploom::cli
