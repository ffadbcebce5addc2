#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// Whether a GPU has a quicker and rougher way to work out this operator.
bool may_be_approximated(const Expr& node);

/// Allows approximate functions where every result is a 16-bit float and no step would magnify their error, unless
/// `math=precise`; and under `tf32=on` casts the `f32` factors of each sum of products to `tf32`.
Kernel choose_precision(Kernel kernel, const Settings& settings);

/// Corrects the approximate quotient of a sum by a count. A mean is subtracted from values that are close to it, which
/// leaves only its error.
Block with_exact_means(const Block& body);

/// Divides by a sum of approximate exponentials with one multiplication. Any other divisor takes two, since it may be
/// so small that its reciprocal overflows; but the hardware's exponential is never subnormal.
///
///   before: let total = acc;                            y[i] = e / total
///   after:  let total = acc;  let inverse = 1 / total;  y[i] = e * inverse
Block with_shared_reciprocals(const Block& body, Names& names);

}  // namespace warploom
