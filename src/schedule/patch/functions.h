#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

// A patch is often bound by its arithmetic. These spare it what the vendor's compiler would not.

/// Computes once each function that a run repeats. The compiler does not where the function has a branch inside.
///
///   before: y[0] = x[0] * cos(a[t]); y[1] = x[1] * cos(a[t])
///   after:  let cos = cos(a[t]); y[0] = x[0] * cos; y[1] = x[1] * cos
Block with_repeated_functions_named(Block run, Draft& draft);

/// Leaves out the care for subnormal numbers from each `rsqrt` of squares plus a constant, which cannot be one.
Block with_normal_roots(const Block& body);

}  // namespace warploom
