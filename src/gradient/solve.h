#pragma once

#include "gradient/terms.h"

namespace warploom::gradient {

/// A term as a function of the element that it is added to.
struct Gathered {
  Term term;
  std::vector<Index> summed;  ///< The indices that are left, over which each element sums it.
};

/// Solves the subscripts of `element` for `indices`, in terms of the array's own axes. Where a subscript has several,
/// one of `positions` is solved for. Empty if data picks the element in a way that only a scatter can follow.
///
///   before: x[2 * p + r] += dy[p] * w[r]
///   after:  x[i] += dy[(i - r) // 2] * w[r] if (i - r) % 2 == 0 and 0 <= (i - r) // 2 < P, summed over r
std::optional<Gathered> gathered(const Expr& element, Term term, std::vector<Index> indices,
                                 const std::vector<Index>& positions, Symbols& symbols);

}  // namespace warploom::gradient
