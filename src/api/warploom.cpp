#include "warploom/warploom.h"

#include <fmt/format.h>

#include "api/dlpack.h"
#include "api/program.h"
#include "frontend/einsum.h"
#include "frontend/parse.h"
#include "runtime/binding.h"

namespace warploom {
namespace {

std::shared_ptr<const Program> make_program(Kernel kernel, const Options& options) {
  return std::make_shared<const Program>(std::move(kernel),
                                         ProgramOptions{options.target, options.emulate, options.set});
}

std::vector<Argument> to_arguments(const std::vector<Value>& values) {
  std::vector<Argument> arguments;
  arguments.reserve(values.size());
  for (const Value& value : values) {
    if (const auto* tensor = std::get_if<DLTensor>(&value)) {
      arguments.emplace_back(from_dlpack(*tensor));
    } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      arguments.emplace_back(*integer);
    } else {
      arguments.emplace_back(std::get<double>(value));
    }
  }
  return arguments;
}

}  // namespace

Function Function::parse(const std::string& text, const Options& options, const std::string& name) {
  return Function(make_program(parse_kernel(text, "<text>", name), options));
}

Function Function::load(const std::string& path, const Options& options, const std::string& name) {
  return Function(make_program(load_kernel(path, name), options));
}

Function Function::einsum(const std::string& subscripts, const std::string& type, const Options& options) {
  const std::vector<EinsumOperand> operands(count_einsum_operands(subscripts), einsum_operand(type));
  return parse(einsum_source(subscripts, operands), options);
}

void Function::operator()(const std::vector<Value>& arguments, void* stream, const Sizes& sizes) const {
  std::vector<Argument> converted = to_arguments(arguments);
  for (std::size_t index = 0; index < converted.size(); ++index) {
    const auto* tensor = std::get_if<Tensor>(&converted[index]);
    if (tensor != nullptr && tensor->data == nullptr && element_count(tensor->shape) != 0) {
      throw Error(fmt::format("argument {} has elements, but its data is null", index + 1));
    }
  }
  program_->call(converted, {.stream = stream, .sizes = &sizes});
}

void Function::check(void* stream) const { program_->check(stream); }

std::vector<std::vector<std::int64_t>> Function::result_shapes(const std::vector<Value>& parameters,
                                                               const Sizes& sizes) const {
  const Kernel& kernel = program_->kernel();
  std::vector<Argument> arguments = to_arguments(parameters);
  arguments.resize(std::max(arguments.size(), kernel.parameters.size()));
  const Integers values = bind_sizes(kernel, arguments, sizes);
  std::vector<std::vector<std::int64_t>> shapes;
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing != Passing::out) continue;
    const Extents shape = shape_of(parameter.buffer, values);
    shapes.emplace_back(shape.begin(), shape.end());
  }
  return shapes;
}

std::string Function::source(const Sizes& sizes) const {
  return program_->output(Output::source, program_->example(sizes));
}

std::string Function::explain(const Sizes& sizes) const { return program_->explain(program_->example(sizes)); }

}  // namespace warploom
