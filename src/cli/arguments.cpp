#include "cli/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>
#include <set>

#include "cli/npy.h"
#include "cli/safetensors.h"
#include "ir/number.h"
#include "runtime/binding.h"
#include "runtime/files.h"
#include "runtime/staging.h"

namespace warploom::cli {
namespace {

constexpr std::string_view safetensors_suffix = ".safetensors";

/// `--in weights.safetensors`, with no parameter's name.
bool is_whole_file(const std::string& text) {
  return text.ends_with(safetensors_suffix) && text.find('=') == std::string::npos;
}

template <class Read>
auto reading(const std::string& path, Read read) {
  const std::string file = read_file(path);
  try {
    return read(file);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot use {}: {}", path, error.what()));
  }
}

/// `x.npy`; `model.safetensors:KEY`; or `model.safetensors`, for the tensor of the buffer's name or the only one.
Array load_array(const std::string& source, const Buffer& buffer) {
  const std::size_t keyed = source.rfind(std::string(safetensors_suffix) + ':');
  if (keyed == std::string::npos && !source.ends_with(safetensors_suffix)) {
    return reading(source, [&](const std::string& file) { return convert(parse_npy(file), buffer.type); });
  }
  const std::string path = keyed == std::string::npos ? source : source.substr(0, keyed + safetensors_suffix.size());
  const std::string key = keyed == std::string::npos ? buffer.name : source.substr(path.size() + 1);
  return reading(path, [&](const std::string& file) {
    const auto arrays = parse_safetensors(file);
    const auto found = keyed == std::string::npos && arrays.size() == 1 ? arrays.begin() : arrays.find(key);
    if (found != arrays.end()) return convert(found->second, buffer.type);
    std::vector<std::string> names;
    for (const auto& entry : arrays) names.push_back(names.size() < 10 ? entry.first : "...");
    names.resize(std::min<std::size_t>(names.size(), 11));
    throw Error(fmt::format("it has no tensor '{}'; write FILE:KEY with one of: {}", key, fmt::join(names, ", ")));
  });
}

/// One element that holds a number from the command line.
std::optional<Array> number_as(const std::string& text, const Buffer& buffer) {
  const auto integer = text == "true" ? 1 : text == "false" ? 0 : parse_integer(text);
  const auto real = parse_real(text);
  if (!integer && !real) return std::nullopt;
  const char* bytes = integer ? reinterpret_cast<const char*>(&*integer) : reinterpret_cast<const char*>(&*real);
  const Encoding encoding =
      integer ? Encoding{Encoding::Kind::signed_integer, 8} : Encoding{Encoding::Kind::real, 8, Type::f64};
  try {
    return convert({.encoding = encoding, .data = {bytes, 8}}, buffer.type);
  } catch (const Error&) {
    throw Error(fmt::format("'{}' is of type {}, which cannot hold {}", buffer.name, name_of(buffer.type), text));
  }
}

class InputReader {
 public:
  InputReader(const Kernel& kernel, Integers sizes) : kernel_(kernel), given_(std::move(sizes)) {
    call_.arguments.resize(kernel.parameters.size());
  }

  void read(const std::string& text) {
    if (is_whole_file(text)) {
      reading(text, [&](const std::string& file) { take_matching(parse_safetensors(file)); });
      return;
    }
    const Assignment input = parse_assignment(text, "--in");
    const std::size_t index = parameter_index(kernel_, input.name);
    const Parameter& parameter = kernel_.parameters[index];
    if (parameter.passing == Passing::out) throw Error(fmt::format("'{}' is a result; use --out", input.name));
    const auto number = number_as(input.value, parameter.buffer);
    if (number && parameter.passing != Passing::value) {
      claim(index);
      fills_[index] = *number;
    } else {
      take(index, number ? *number : load_array(input.value, parameter.buffer));
    }
  }

  Inputs finish(const Request& request, DefaultSize default_size) {
    const Integers known = bind_known_sizes(kernel_, call_.arguments, given_);
    Example example = with_strides(request, kernel_, assume_sizes(kernel_, known, default_size));
    // Sizes that were assumed may contradict a file, as where its extent is `M + N`.
    bind_known_sizes(kernel_, call_.arguments, example.problem.sizes);
    const HostArguments loaded = call_;
    for (const auto& [name, placement] : example.problem.arrays) call_.arguments[parameter_index(kernel_, name)] = {};
    fill_missing(kernel_, example.problem, request.seed, call_);
    for (const auto& [name, placement] : example.problem.arrays) {
      const std::size_t index = parameter_index(kernel_, name);
      if (const auto* data = std::get_if<Tensor>(&loaded.arguments[index])) {
        copy_elements(std::get<Tensor>(call_.arguments[index]), *data);
      }
    }
    for (const auto& [index, number] : fills_) {
      const Tensor& element = number.tensor;
      for_each_element(std::get<Tensor>(call_.arguments[index]),
                       [&](std::byte* to) { std::memcpy(to, element.data, bytes_of(element.type)); });
    }
    return {std::move(example), std::move(call_)};
  }

 private:
  void claim(std::size_t index) {
    if (!claimed_.insert(index).second)
      throw UsageError("--in gives '" + kernel_.parameters[index].buffer.name + "' twice");
  }

  void take(std::size_t index, const Array& array) {
    claim(index);
    const Buffer& buffer = kernel_.parameters[index].buffer;
    const Tensor& tensor = array.tensor;
    if (kernel_.parameters[index].passing != Passing::value) {
      call_.set(index, array);
    } else if (element_count(tensor.shape) != 1) {
      throw Error(
          fmt::format("'{}' is a scalar, but its file holds {}", buffer.name, describe(tensor.type, tensor.shape)));
    } else if (is_float(buffer.type)) {
      call_.arguments[index] = read_real(tensor.type, tensor.data);
    } else {
      call_.arguments[index] = read_integer(tensor.type, tensor.data);
    }
  }

  void take_matching(const std::map<std::string, StoredArray>& arrays) {
    const std::size_t before = claimed_.size();
    for (std::size_t index = 0; index < kernel_.parameters.size(); ++index) {
      const Parameter& parameter = kernel_.parameters[index];
      const auto found = arrays.find(parameter.buffer.name);
      if (found != arrays.end() && parameter.passing != Passing::out) {
        take(index, convert(found->second, parameter.buffer.type));
      }
    }
    if (claimed_.size() == before) throw Error("none of its tensors has a parameter's name; write NAME=FILE:KEY");
  }

  const Kernel& kernel_;
  Integers given_;
  HostArguments call_;
  std::set<std::size_t> claimed_;
  std::map<std::size_t, Array> fills_;
};

}  // namespace

Inputs gather_inputs(const Request& request, const Program& program, DefaultSize default_size) {
  InputReader reader(program.kernel(), given_sizes(request));
  for (const std::string& text : request.inputs) reader.read(text);
  return reader.finish(request, default_size);
}

std::optional<std::vector<std::int64_t>> input_shape(const Request& request, const Buffer& buffer) {
  for (const std::string& text : request.inputs) {
    if (!text.starts_with(buffer.name + '=')) continue;
    const std::string source = parse_assignment(text, "--in").value;
    if (number_as(source, buffer)) break;
    const Extents shape = load_array(source, buffer).tensor.shape;
    return std::vector(shape.begin(), shape.end());
  }
  return std::nullopt;
}

Outputs requested_outputs(const Request& request, const Kernel& kernel) {
  Outputs outputs;
  for (const std::string& text : request.outputs) {
    if (is_whole_file(text)) {
      for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
        if (is_written(kernel.parameters[index])) outputs[text].push_back(index);
      }
      continue;
    }
    const Assignment output = parse_assignment(text, "--out");
    const std::size_t index = parameter_index(kernel, output.name);
    if (!is_written(kernel.parameters[index])) {
      throw Error(fmt::format("'{}' is only read; --out takes a result or an inout array", output.name));
    }
    outputs[output.value].push_back(index);
    if (outputs[output.value].size() > 1 && !output.value.ends_with(safetensors_suffix)) {
      throw UsageError(fmt::format("--out names {} twice, and a .npy file holds one array", output.value));
    }
  }
  return outputs;
}

void save_outputs(const Outputs& outputs, const Kernel& kernel, const HostArguments& call) {
  for (const auto& [path, indices] : outputs) {
    std::map<std::string, Tensor> tensors;
    for (const std::size_t index : indices) {
      tensors[kernel.parameters[index].buffer.name] = std::get<Tensor>(call.arguments[index]);
    }
    write_file(path, {path.ends_with(safetensors_suffix) ? to_safetensors(tensors) : to_npy(tensors.begin()->second)});
  }
}

}  // namespace warploom::cli
