#include "cli/request.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <filesystem>
#include <set>
#include <sstream>

#include "api/explain.h"
#include "cli/arguments.h"
#include "frontend/einsum.h"
#include "frontend/parse.h"
#include "gradient/gradient.h"

namespace warploom::cli {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (std::is_floating_point_v<Number> && error == std::errc::result_out_of_range && end == text.data() + text.size()) {
    throw Error(fmt::format("{} is out of the range of every type", text));
  }
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream list(text);
  for (std::string part; std::getline(list >> std::ws, part, ',');) parts.push_back(part);
  return parts;
}

std::int64_t whole_number(const std::string& text, const std::string& flag) {
  if (const auto value = parse_integer(text)) return *value;
  throw UsageError(fmt::format("{} takes whole numbers, not '{}'", flag, text));
}

void refuse_to_overwrite_kernel(const Request& request) {
  std::vector<std::string> written = {request.output, request.html};
  for (const std::string& output : request.outputs) written.push_back(output.substr(output.find('=') + 1));
  for (const std::string& path : written) {
    std::error_code absent;
    if (std::filesystem::is_regular_file(path, absent) && std::filesystem::equivalent(path, request.file, absent)) {
      throw UsageError(fmt::format("writing {} would overwrite the kernel's own file", path));
    }
  }
}

/// For an einsum whose files have these types, so that none of them is rounded.
Type type_for_all(const std::set<Type>& stored) {
  if (stored.size() <= 1) return stored.empty() ? Type::bf16 : *stored.begin();
  return stored.contains(Type::f64) || stored.contains(Type::i64) ? Type::f64 : Type::f32;
}

Kernel requested_kernel(const Request& request) {
  if (request.file.empty() == request.einsum.empty()) throw UsageError("give either a FILE or -e SUBSCRIPTS");
  if (!request.file.empty()) return load_kernel(request.file, request.kernel);
  const bool is_complex = request.dtype == "c64" || request.dtype == "c128";
  const auto given = is_complex ? einsum_operand(request.dtype).type : type_named(request.dtype).value_or(Type::none);
  if (!request.dtype.empty() && given < Type::boolean)
    throw UsageError(fmt::format("--dtype {} is not a type", request.dtype));
  std::vector<EinsumOperand> operands(count_einsum_operands(request.einsum));
  std::set<Type> stored;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const auto array = input_array(request, {.name = fmt::format("x{}", index), .type = given});
    if (!array) continue;
    operands[index].shape = std::vector(array->tensor.shape.begin(), array->tensor.shape.end());
    if (is_complex && !operands[index].shape->empty()) operands[index].shape->pop_back();
    stored.insert(array->tensor.type);
  }
  for (EinsumOperand& operand : operands) {
    operand.type = given != Type::none ? given : type_for_all(stored);
    operand.complex = is_complex;
  }
  return parse_kernel(einsum_source(request.einsum, operands, std::nullopt, given_sizes(request)), "<einsum>", {});
}

Kernel differentiated(Kernel kernel, const Request& request) {
  for (const std::string& list : request.gradients) {
    std::vector<std::string> wrt = split_at_commas(list);
    for (std::string& name : wrt) name = std::string(trimmed(name));
    if (wrt.empty()) throw UsageError("--grad takes the names of parameters, as in --grad q,k,v");
    const bool is_last = &list == &request.gradients.back();
    if (is_last && !request.pass.empty()) {
      const Passes passes = passes_of(kernel, wrt);
      return request.pass == "forward" ? passes.forward : passes.backward;
    }
    kernel = gradient_of(kernel, {.wrt = wrt, .with_results = is_last && request.with_results});
  }
  return kernel;
}

}  // namespace

Assignment parse_assignment(const std::string& text, const std::string& flag) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
    throw UsageError(fmt::format("{} takes NAME=VALUE, not '{}'", flag, text));
  }
  return {std::string(trimmed(text.substr(0, equals))), text.substr(equals + 1)};
}

std::optional<std::int64_t> parse_integer(const std::string& text) { return parse_number<std::int64_t>(text); }
std::optional<double> parse_real(const std::string& text) { return parse_number<double>(text); }

Program load_program(const Request& request) {
  refuse_to_overwrite_kernel(request);
  ProgramOptions options = {.target = request.target, .emulate = request.emulate, .use_tuned = !request.untuned};
  for (const std::string& text : request.settings) {
    const Assignment setting = parse_assignment(text, "--set");
    options.settings[setting.name] = trimmed(setting.value);
  }
  try {
    check_target(options);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return Program(differentiated(requested_kernel(request), request), options);
}

Integers given_sizes(const Request& request) {
  Integers sizes;
  for (const std::string& list : request.sizes) {
    for (const std::string& text : split_at_commas(list)) {
      const Assignment size = parse_assignment(text, "--size");
      sizes[size.name] = whole_number(size.value, "--size");
    }
  }
  return sizes;
}

std::size_t parameter_index(const Kernel& kernel, const std::string& name) {
  std::vector<std::string> names;
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.buffer.name == name) return names.size();
    names.push_back(parameter.buffer.name);
  }
  throw Error(fmt::format("{} has no parameter or result '{}'; it has {}", kernel.name, name, fmt::join(names, ", ")));
}

Example with_strides(const Request& request, const Kernel& kernel, Example example) {
  constexpr std::int64_t largest_stride = std::int64_t{1} << 40U;
  for (const std::string& text : request.strides) {
    const Assignment array = parse_assignment(text, "--strides");
    const Buffer& buffer = kernel.parameters[parameter_index(kernel, array.name)].buffer;
    std::vector<std::int64_t> strides;
    for (const std::string& number : split_at_commas(array.value)) {
      const std::int64_t stride = strides.emplace_back(whole_number(number, "--strides"));
      if (stride <= -largest_stride || stride >= largest_stride) throw Error("a stride must be below 2^40");
    }
    if (strides.size() != buffer.shape.size()) {
      throw Error(
          fmt::format("'{}' has {} axes, but --strides gives {}", array.name, buffer.shape.size(), strides.size()));
    }
    example.problem.arrays[array.name] = {strides};
  }
  return example;
}

void announce(const Request& request, const Program& program, const Example& example) {
  if (request.target == "auto") {
    const Backend backend = program.pipeline().backend({}, Purpose::inspect);
    const bool for_want_of_gpu = program.options().target == "auto" && !is_gpu(*backend.target);
    fmt::print(stderr, "target: {}{}\n", describe(backend), for_want_of_gpu ? " (no usable GPU was found)" : "");
  }
  if (!example.assumed.empty()) fmt::print(stderr, "assuming {} (--size sets them)\n", describe(example.assumed));
  for (const std::string& setting : idle_settings(program.pipeline(), example)) {
    fmt::print(stderr, "--set {} has no effect here (`explain` lists the decisions)\n", setting);
  }
}

}  // namespace warploom::cli
