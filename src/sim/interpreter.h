#pragma once

#include <span>

#include "ir/evaluate.h"
#include "ir/kernel.h"
#include "runtime/tensor.h"

namespace warploom {

/// Runs a verified kernel of the Loops stage on host arrays, one statement at a time: the meaning of a program.
/// There is an argument for each parameter, results included, already checked against `sizes`.
/// Throws an `Error` at an access out of bounds or a failed `Check`.
void interpret(const Kernel& kernel, std::span<const Argument> arguments, const Integers& sizes);

}  // namespace warploom
