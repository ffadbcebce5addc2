#pragma once

#include "common/problem.h"

namespace warploom {

/// Allows approximate functions where every result is a 16-bit float, unless `math=precise`; and under `tf32=on` casts
/// the `f32` factors of each sum of products to `tf32`.
Kernel choose_precision(Kernel kernel, const Settings& settings);

}  // namespace warploom
