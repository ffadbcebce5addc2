#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// Where one row is normalised and then only multiplied by matrices, each product works it out for itself. That reads
/// the row from the cache again and again, and saves a launch.
///
///   before: for once { s = the sum of x[e]; for c { a[c] = x[c] / s } }; for n { y[n] = the sum of a[c] * w[n, c] }
///   after:  for g { s = the sum of x[e]; for c { let a = x[c] / s; y[2 * g] += a * w[2 * g, c]; y[2 * g + 1] += ... }
///   }
Block join_rows_to_products(Block block, const Facts& facts, const Integers& values, const Settings& settings,
                            Names& names);

}  // namespace warploom
