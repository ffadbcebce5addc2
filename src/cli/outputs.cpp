#include "cli/outputs.h"

#include <fmt/format.h>

#include "cli/arguments.h"
#include "cli/npy.h"
#include "cli/safetensors.h"
#include "runtime/files.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return destination_of(a) == destination_of(b) || fs::equivalent(a, b, absent);
}

Format output_format(const fs::path& path) {
  const Format format = format_named_by(path);
  if (format == Format::npy || format == Format::safetensors) return format;
  if (!path.has_extension()) return Format::npy;  // As for /dev/stdout.
  throw UsageError(fmt::format("--out writes .npy and .safetensors files, not {}", path.string()));
}

void add_output(std::vector<OutputFile>& outputs, const fs::path& path, const std::string& name, std::size_t index) {
  const Format format = output_format(path);
  const auto is_alias = [&](const OutputFile& other) { return destination_of(other.path) == destination_of(path); };
  auto file = std::ranges::find_if(outputs, is_alias);
  if (file == outputs.end()) file = outputs.insert(file, {path, format});
  file->parameters[name] = index;
  if (file->format != format) {
    throw UsageError(
        fmt::format("{} and {} are one file, which cannot have two formats", file->path.string(), path.string()));
  }
  if (format == Format::npy && file->parameters.size() > 1) {
    throw UsageError(fmt::format("--out names {} twice, and a .npy file holds one array", path.string()));
  }
}

/// Saving replaces the whole file, so a model that is read must not come back with only the results in it.
void refuse_to_drop_tensors(const OutputFile& output, const fs::path& input) {
  if (format_named_by(input) != Format::safetensors || !is_same_file(output.path, input)) return;
  for (const auto& [name, read] : open_arrays(input)) {
    if (output.parameters.contains(name)) continue;
    throw UsageError(
        fmt::format("writing {} would lose its tensor {:?}; save to another file", output.path.string(), name));
  }
}

}  // namespace

std::vector<OutputFile> requested_outputs(const Request& request, const Kernel& kernel) {
  std::vector<OutputFile> outputs;
  for (const std::string& text : request.outputs) {
    if (names_no_parameter(text)) {
      for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
        if (is_written(kernel.parameters[index]))
          add_output(outputs, text, kernel.parameters[index].buffer.name, index);
      }
      continue;
    }
    const Assignment output = parse_assignment(text, "--out");
    const std::size_t index = parameter_index(kernel, output.name);
    if (!is_written(kernel.parameters[index])) {
      throw Error(fmt::format("'{}' is only read; --out takes a result or an inout array", output.name));
    }
    add_output(outputs, output.value, output.name, index);
  }
  for (const OutputFile& output : outputs) {
    check_writable(output.path);
    for (const fs::path& input : input_files(request)) refuse_to_drop_tensors(output, input);
  }
  return outputs;
}

void save_outputs(const std::vector<OutputFile>& outputs, const HostArguments& call) {
  for (const OutputFile& output : outputs) {
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, index] : output.parameters) tensors[name] = std::get<Tensor>(call.arguments[index]);
    write_file(output.path, {output.format == Format::npy ? to_npy(tensors.begin()->second) : to_safetensors(tensors)});
  }
}

}  // namespace warploom::cli
