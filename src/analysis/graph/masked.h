#pragma once

#include "analysis/graph/graph.h"

namespace warploom {

/// Moves a condition around a product into the factor whose subscripts it is about. Absent if there is no such factor,
/// as for a triangle. The other factor then meets zeros, so the term is NaN where that one is not finite.
///
///   before: x[p + r - 1] * w[r, f] if 0 <= p + r - 1 else 0
///   after:  (x[p + r - 1] if 0 <= p + r - 1 else 0) * w[r, f]
Expr with_mask_in_factor(const Expr& term, const std::vector<Index>& maps, const std::vector<Index>& depth);

/// The conditions without which the term is zero, or has a factor that is.
std::vector<Expr> guards_of_term(const Expr& term);

}  // namespace warploom
