#pragma once

#include "gradient/reverse.h"

namespace warploom::gradient {

/// The gradient of what scales a product's rows needs that product's value. Where the gradient of the rows' own factor
/// is computed anyway, this takes it from there, and the product need not be kept or computed again.
///
///   before: z = a @ b; d_a = g @ b'; r[i] = sum(g[i, j] * z[i, j] for j)
///   after:  d_a = g @ b'; r[i] = sum(a[i, d] * d_a[i, d] for d)
void take_scales_from_factors(Reversed& whole, Symbols& symbols);

}  // namespace warploom::gradient
