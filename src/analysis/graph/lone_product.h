#pragma once

#include "analysis/graph/factoring.h"
#include "analysis/graph/ranges.h"
#include "analysis/integer_sets.h"
#include "ir/evaluate.h"

namespace warploom {

/// A graph whose only nodes are matrix products over the same indices, read at the results' own point. No value passes
/// from one tile to another, so its indices may be merged and rearranged freely. Any group but `depth` may be empty.
struct LoneProduct {
  std::vector<Index> batch;
  std::vector<Index> rows;
  std::vector<Index> columns;
  std::vector<Index> depth;
  std::vector<Product> products;
  std::vector<Store> results;  ///< Every value is read before any is stored.
  Expr stored;                 ///< A condition on indices and sizes; absent if every point is stored.
  /// The one index of the rows or the columns is stored in this range, for each value of the one batch index in order.
  std::optional<DataRange> rounds;
  /// More indices of the rows or the columns, with constant extents. A result is a function of the sums at all their
  /// values, which it names by `pooled_sum`.
  std::vector<Index> pool;
  bool pools_rows = false;
  /// A condition around a term has moved into one factor, so a sum that comes out as NaN must be taken again without
  /// those terms.
  bool masks_terms = false;
  /// The program takes some sums or terms only under a condition, which may be what keeps their factors inside arrays.
  bool is_guarded = false;
};

/// Lifts the nest. Empty unless its graph is of that kind.
std::optional<LoneProduct> lone_product_in(const Stmt& nest);

/// Whether the nest is a lone product with rows and columns, and nothing more than a loop for each of its indices.
bool is_matrix_product(const Stmt& nest);

/// What the results call a product's sum at one point of the pool. Points are numbered with the first index fastest.
Expr pooled_sum(const Expr& sum, std::int64_t point);

/// Gives a product that has few or no rows or columns more, by splitting a batch index that one factor only divides.
/// `premises` receives what the split needs of the sizes.
///
///   before: batch f;               x[m, f // 32 * 16 + k] * w[f, k]
///   after:  batch g, columns f;    x[m, g * 16 + k] * w[g * 32 + f, k]
void split_divided_index(LoneProduct& product, const Integers& values, std::vector<Expr>& premises);

/// Whether the expression has the two indices only as `group * size + member`.
bool counts_through(const Expr& expr, const std::string& group, const std::string& member, std::int64_t size,
                    const Ranges& ranges);

/// Pads the loads in the factors that might leave their arrays, now that no condition protects them. Returns whether
/// there were any.
bool pad_factors(LoneProduct& product, const std::map<std::string, Buffer>& buffers, const Ranges& ranges,
                 std::vector<Expr> premises);

}  // namespace warploom
