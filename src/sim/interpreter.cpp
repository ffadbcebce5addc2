#include "sim/interpreter.h"

#include "sim/machine.h"

namespace warploom {

void interpret(const Kernel& kernel, std::span<const Argument> arguments, const Integers& sizes) {
  sim::Machine machine(kernel, arguments, sizes, sim::Precision::declared);
  std::vector<std::unique_ptr<sim::Memory>> arrays;
  for (std::size_t position = 0; position < kernel.parameters.size(); ++position) {
    const Parameter& parameter = kernel.parameters[position];
    if (parameter.passing == Passing::value) continue;
    arrays.push_back(sim::memory_of(std::get<Tensor>(arguments[position])));
    machine.bind(parameter.buffer.name, *arrays.back());
  }
  machine.prepare(kernel.body)();
}

}  // namespace warploom
