#pragma once

#include <map>

#include "analysis/contraction.h"

namespace warploom {

/// How a reduction keeps up with a running maximum or minimum that its terms read.
enum class Following : std::uint8_t {
  none,
  rescaled,   ///< Each term has the leader's weight as a factor, so the sum decays when the leader moves.
  restarted,  ///< Only terms that tie with the leader count, so it starts again when the leader moves.
};

/// One reduction along a sweep's column index.
struct RowFold {
  Expr total;  ///< A variable.
  Op op = Op::add;
  /// Of the indices, the scores, and its leader's `weight` or `total`.
  Expr term;
  /// If present, the fold sums `term * factor`, both narrow, for each value of the width index: a second product.
  Expr factor;
  Following following = Following::none;
  std::size_t leader = 0;  ///< An earlier fold.
  /// If a fold is rescaled by this one: a variable that stands for `decay` of how far `term` falls short of `total`.
  Expr weight;
  Expr decay;  ///< Of `shortfall_variable`, which is never positive. It turns sums into products, and `-inf` into 0.
};
Expr shortfall_variable(Type type);

/// Reductions along the columns of a matrix product, which one pass over tiles of it computes, so that the product
/// never reaches memory.
struct Sweep {
  std::vector<Index> batch;
  std::vector<Index> rows;
  Index column;
  std::vector<Index> depth;
  std::optional<Index> width;
  std::vector<Product> scores;  ///< `a` has the rows, and `b` the column.
  std::vector<RowFold> folds;
  std::vector<Store> results;  ///< Of the folds' totals. Every value is read before any is stored.
};

/// Reads declarations, then a contraction, then the nests that use it. What is declared is needed nowhere else.
///
///   decl s[M, N]; s[i, j] = sum(q[i, d] * k[j, d] for d)
///   decl top[M];  top[i] = max(s[i, j] for j)
///   o[i, e] = sum(bf16(exp(s[i, j] - top[i])) * v[j, e] for j)
std::optional<Sweep> match_sweep(const Block& nests, const std::map<std::string, Buffer>& buffers);

/// Adds a reduction to the sweep's folds, in a form that needs only the running totals of the earlier ones. Returns
/// its value in terms of their final totals; absent if it has no such form.
Expr add_online_fold(Sweep& sweep, Op op, const Expr& term);

/// A condition on indices that fails only where no fold changes.
Expr support_of(const Sweep& sweep);
/// Whether the condition compares indices, sizes and integers that are the same for all rows and columns.
bool is_on_indices(const Expr& condition, const Sweep& sweep);
/// Whether the value is sure to be positive and finite, given that sizes are not 0.
bool is_positive_scale(const Expr& value, const Sweep& sweep);

}  // namespace warploom
