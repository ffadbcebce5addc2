#pragma once

#include "common/problem.h"

namespace warploom {

/// Allows approximate functions where every result is a 16-bit float and no step would magnify their error, unless
/// `math=precise`; and under `tf32=on` casts the `f32` factors of each sum of products to `tf32`.
Kernel choose_precision(Kernel kernel, const Settings& settings);

/// Corrects the approximate quotient of a sum by a count. A mean is subtracted from values that are close to it, which
/// leaves only its error.
Block with_exact_means(const Block& body);

}  // namespace warploom
