#pragma once

#include "analysis/graph/graph.h"

namespace warploom {

/// `sum = a * b`, summed over the depth indices.
struct Product {
  Expr sum;  ///< A variable of the wide type, which the epilogue reads.
  /// The factors, of one type and not yet widened: a load, or any expression (a cast, a `pad`, a gather).
  /// `a` mentions no column index and `b` no row index.
  Expr a;
  Expr b;
};

/// Sorts the factors of `term` into two sides, so that each side keeps an index of `outer` to itself if it can.
std::optional<Product> as_product(const Expr& term, const std::vector<Index>& outer);
/// Whether `factor` mentions one of the indices that `other` does not.
bool has_own_index(const Expr& factor, const Expr& other, const std::vector<Index>& indices);
/// Whether the term is a matrix product's: each of its two sides has an index of `outer` to itself.
bool has_two_sides(const Expr& term, const std::vector<Index>& outer);

}  // namespace warploom
