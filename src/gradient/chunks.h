#pragma once

#include "ir/evaluate.h"
#include "ir/kernel.h"

namespace warploom {

/// How many rows of its largest temporary the kernel should compute at a time, or 0 for all. That is for a matrix
/// product that is far larger than the arguments, is too deep to stay on chip, and is then multiplied along both its
/// axes, as the logits are in the gradient of a loss.
std::int64_t rows_in_chunk(const Kernel& kernel, const Integers& sizes);

/// The same kernel, with a loop over chunks of so many rows around all that needs that temporary. `sizes` are those
/// that gave `rows`, but the result is right for any.
Kernel in_chunks(const Kernel& kernel, const Integers& sizes, std::int64_t rows);

}  // namespace warploom
