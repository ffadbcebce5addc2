#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/measure.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/outputs.h"
#include "ir/number.h"
#include "sim/emulator/emulator.h"

namespace warploom::cli {
namespace {

/// Small enough for the interpreter and the emulator.
constexpr DefaultSize default_size = {128, 1 << 16};
constexpr std::int64_t shown_elements = 8;

/// `y: f32[2, 3] = 1, 2, 3, ...`
std::string summary(const std::string& name, const Tensor& tensor) {
  const std::int64_t count = element_count(tensor.shape);
  std::vector<std::string> elements;
  for (std::int64_t position = 0; position < std::min(count, shown_elements); ++position) {
    std::int64_t offset = 0;
    std::int64_t rest = position;
    for (std::size_t axis = tensor.shape.size(); axis-- > 0; rest /= tensor.shape[axis]) {
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    const std::byte* element = static_cast<const std::byte*>(tensor.data) + offset * bytes_of(tensor.type);
    elements.push_back(is_float(tensor.type) ? fmt::format("{:.6g}", read_real(tensor.type, element))
                                             : std::to_string(read_integer(tensor.type, element)));
  }
  if (count > shown_elements) elements.emplace_back("...");
  return fmt::format("{}: {} = [{}]", name, describe(tensor.type, tensor.shape), fmt::join(elements, ", "));
}

}  // namespace

int run_command(const Request& request) {
  const Program program = load_program(request);
  const Kernel& kernel = program.kernel();
  if (request.check && kernel.stage != Stage::loops) {
    throw Error("--check needs a kernel that the interpreter can run, and this one is already scheduled");
  }
  const std::vector<OutputFile> outputs = requested_outputs(request, kernel);
  const Inputs inputs = gather_inputs(request, program, default_size);
  const Integers& sizes = inputs.example.problem.sizes;
  announce(request, program, inputs.example);

  HostArguments after = request.check ? with_written_copied(kernel, inputs.call) : inputs.call;
  program.call(after.arguments, {.sizes = &sizes});
  save_outputs(outputs, after);
  for (std::size_t index = 0; index < kernel.parameters.size() && outputs.empty(); ++index) {
    const Parameter& parameter = kernel.parameters[index];
    if (!is_written(parameter)) continue;
    fmt::print("{}\n", summary(parameter.buffer.name, std::get<Tensor>(after.arguments[index])));
  }
  if (request.counts) fmt::print("{}\n", describe(take_emulator_counts()));
  if (!request.check) return 0;

  const std::vector<Comparison> comparisons =
      check(kernel, inputs.call.arguments, after.arguments, sizes, check_options(program.options().settings));
  for (const Comparison& comparison : comparisons) fmt::print("{}\n", describe(comparison));
  return std::ranges::all_of(comparisons, &Comparison::passed) ? 0 : 1;
}

}  // namespace warploom::cli
