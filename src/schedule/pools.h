#pragma once

#include "common/problem.h"
#include "schedule/settings.h"

namespace warploom {

/// Computes a matrix product inside the nest that pools it, where the cost model expects that to be faster. The windows
/// must be small and of a constant size. The new nest is one that `match_pooled_contraction` reads.
///
///   before: for m, n { z[m, n] = sum(...) }; for m, n { y[m, n] = max(z[2 * m, n], z[2 * m + 1, n]) }
///   after:  for m, n { decl z: f32[2]; for r in 0..2 { z[r] = sum(... at 2 * m + r) }; y[m, n] = max(z[0], z[1]) }
Kernel fuse_pools(Kernel stated, const Target& target, Integers values, const Settings& settings);

/// Likewise where each point of the second nest reads one element, as when a transposed convolution is cropped.
///
///   before: for m, n { z[m, n] = sum(...) }; for m, n { y[m, n] = relu(z[m + 1, n]) }
///   after:  for m, n { decl z: f32; z = sum(... at m + 1); y[m, n] = relu(z) }
Kernel fuse_crops(Kernel stated);

}  // namespace warploom
