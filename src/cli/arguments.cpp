#include "cli/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <set>

#include "cli/array_file.h"
#include "cli/stored_array.h"
#include "ir/number.h"
#include "runtime/binding.h"
#include "runtime/staging.h"

namespace warploom::cli {
namespace {

/// As the value of `--in`, asks for seeded random data.
constexpr std::string_view random_word = "random";

/// `x.npy`; `FILE:KEY`; or a file of several arrays, for the one of the buffer's name or the only one.
Array load_array(const std::string& text, const Buffer& buffer) {
  const ArraySource source = parse_source(text);
  const Catalogue arrays = open_arrays(source.path);
  const std::string key = source.key.value_or(buffer.name);
  const auto found = !source.key && arrays.size() == 1 ? arrays.begin() : arrays.find(key);
  if (found != arrays.end()) return found->second(buffer.type);
  std::vector<std::string> names;
  for (const auto& entry : arrays) names.push_back(names.size() < 10 ? entry.first : "...");
  names.resize(std::min<std::size_t>(names.size(), 11));
  throw Error(fmt::format("cannot use {}: it has no tensor '{}'; write FILE:KEY with one of: {}", source.path.string(),
                          key, fmt::join(names, ", ")));
}

std::optional<std::int64_t> parse_truth_or_integer(const std::string& text) {
  if (text == "true" || text == "True") return 1;
  return text == "false" || text == "False" ? 0 : parse_integer(text);
}

bool names_a_file(const std::string& value) {
  return value != random_word && !parse_truth_or_integer(value) && !parse_real(value);
}

/// One element that holds a number from the command line.
Array number_as(const std::string& text, const Buffer& buffer) {
  const auto integer = parse_truth_or_integer(text);
  const double real = parse_real(text).value_or(0);
  const auto refusal = [&] {
    return Error(fmt::format("'{}' is of type {}, which cannot hold {}", buffer.name, name_of(buffer.type), text));
  };
  // From here on, a double does not say which whole number was written.
  if (!integer && !is_float(buffer.type) && std::abs(real) >= 0x1p53) throw refusal();
  const bool as_integer = integer && !(is_float(buffer.type) && std::signbit(real) && real == 0);
  const char* bytes = as_integer ? reinterpret_cast<const char*>(&*integer) : reinterpret_cast<const char*>(&real);
  const Encoding encoding =
      as_integer ? Encoding{Encoding::Kind::signed_integer, 8} : Encoding{Encoding::Kind::real, 8, Type::f64};
  try {
    return convert({.encoding = encoding, .data = {bytes, 8}}, buffer.type);
  } catch (const Error&) {
    throw refusal();
  }
}

class InputReader {
 public:
  InputReader(const Kernel& kernel, Integers sizes) : kernel_(kernel), given_(std::move(sizes)) {
    call_.arguments.resize(kernel.parameters.size());
  }

  void read(const std::string& text) {
    if (names_no_parameter(text)) {
      take_matching(text);
      return;
    }
    const Assignment input = parse_assignment(text, "--in");
    const std::size_t index = parameter_index(kernel_, input.name);
    const Parameter& parameter = kernel_.parameters[index];
    if (parameter.passing == Passing::out) throw Error(fmt::format("'{}' is a result; use --out", input.name));
    if (names_a_file(input.value)) {
      take(index, load_array(input.value, parameter.buffer));
      has_file_ = true;
    } else if (input.value == random_word) {
      claim(index);
    } else if (parameter.passing == Passing::value) {
      take(index, number_as(input.value, parameter.buffer));
    } else {
      claim(index);
      fills_[index] = number_as(input.value, parameter.buffer);
    }
  }

  Inputs finish(const Request& request, DefaultSize default_size) {
    const Integers known = bind_known_sizes(kernel_, call_.arguments, given_);
    Example example = with_strides(request, kernel_, assume_sizes(kernel_, known, default_size));
    if (has_file_) refuse_to_make_up(known);
    // Sizes that were assumed may contradict a file, as where its extent is `M + N`.
    bind_known_sizes(kernel_, call_.arguments, example.problem.sizes);
    const HostArguments loaded = call_;
    for (const auto& [name, placement] : example.problem.arrays) call_.arguments[parameter_index(kernel_, name)] = {};
    fill_missing(kernel_, example.problem, request.seed, call_);
    for (const auto& [name, placement] : example.problem.arrays) {
      const std::size_t index = parameter_index(kernel_, name);
      if (const auto* data = std::get_if<Tensor>(&loaded.arguments[index])) {
        const Tensor& placed = std::get<Tensor>(call_.arguments[index]);
        copy_elements(placed, *data);
        if (element_bytes(placed, placed.type) != element_bytes(*data, data->type)) {
          throw Error(fmt::format("--strides puts elements of '{}' in one place, but they differ in its file", name));
        }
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
  /// A result from real data and random data would look as real as any other.
  void refuse_to_make_up(const Integers& known) const {
    std::vector<std::string> missing;
    for (std::size_t index = 0; index < kernel_.parameters.size(); ++index) {
      const Parameter& parameter = kernel_.parameters[index];
      const bool is_known = parameter.passing == Passing::value && known.contains(parameter.buffer.name);
      if (parameter.passing != Passing::out && !claimed_.contains(index) && !is_known) {
        missing.push_back(parameter.buffer.name);
      }
    }
    if (missing.empty()) return;
    throw Error(fmt::format(
        "other inputs come from files, but nothing gives '{}'\n  hint: add --in {}=FILE, a number, or --in {}=random",
        fmt::join(missing, "', '"), missing.front(), missing.front()));
  }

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

  void take_matching(const std::string& path) {
    const Catalogue arrays = open_arrays(path);
    has_file_ = true;
    const std::size_t before = claimed_.size();
    for (std::size_t index = 0; index < kernel_.parameters.size(); ++index) {
      const Parameter& parameter = kernel_.parameters[index];
      const auto found = arrays.find(parameter.buffer.name);
      if (found != arrays.end() && parameter.passing != Passing::out) {
        take(index, found->second(parameter.buffer.type));
      }
    }
    if (claimed_.size() == before) {
      throw Error(fmt::format("cannot use {}: none of its tensors has a parameter's name; write NAME=FILE:KEY", path));
    }
  }

  const Kernel& kernel_;
  Integers given_;
  HostArguments call_;
  std::set<std::size_t> claimed_;
  std::map<std::size_t, Array> fills_;
  bool has_file_ = false;
};

}  // namespace

Inputs gather_inputs(const Request& request, const Program& program, DefaultSize default_size) {
  InputReader reader(program.kernel(), given_sizes(request));
  for (const std::string& text : request.inputs) reader.read(text);
  return reader.finish(request, default_size);
}

std::optional<Array> input_array(const Request& request, const Buffer& buffer) {
  for (const std::string& text : request.inputs) {
    const bool whole = names_no_parameter(text);
    if (whole ? !open_arrays(text).contains(buffer.name) : parse_assignment(text, "--in").name != buffer.name) continue;
    const std::string source = whole ? text : parse_assignment(text, "--in").value;
    if (!names_a_file(source)) break;
    return load_array(source, buffer);
  }
  return std::nullopt;
}

std::vector<std::filesystem::path> input_files(const Request& request) {
  std::vector<std::filesystem::path> files;
  for (const std::string& text : request.inputs) {
    const std::string value = names_no_parameter(text) ? text : parse_assignment(text, "--in").value;
    if (names_a_file(value)) std::ranges::copy(files_behind(parse_source(value).path), std::back_inserter(files));
  }
  return files;
}

bool names_no_parameter(const std::string& text) {
  const Format format = format_named_by(text);
  return format != Format::npy && format != Format::unknown && text.find('=') == std::string::npos;
}

}  // namespace warploom::cli
