#pragma once

#include "analysis/graph/factoring.h"

namespace warploom {

/// Says that the first batch index runs in order, and that for each of its values only `begin..end` of `index` exists.
/// The bounds are data, and end within the index's extent.
struct Segments {
  std::string index;
  Expr begin;
  Expr end;
  Block whole;  ///< The nest, as if every range were the whole extent.
};

/// Matrix products over the same indices, and what is done with each element of them. The points of
/// batch x rows x columns are independent, and no factor reads an element that the epilogue writes.
/// Any group but `depth` may be empty.
struct Contraction {
  std::vector<Index> batch;
  std::vector<Index> rows;
  std::vector<Index> columns;
  std::vector<Index> depth;
  std::vector<Product> products;
  /// `Store`s without `combine`, to global arrays. Lets are inlined, and every value is read before any is stored.
  Block epilogue;
  std::optional<Segments> segments;
  /// A condition around a term has moved into one factor. The other may then be read outside its array, and a sum that
  /// comes out as NaN must be taken again without those terms. See `analysis/masked.h`.
  bool masks_terms = false;
};

/// Reads a nest that `analyse` has normalised:
///
///   for m in 0..M { for n in 0..N {
///     decl acc: f32; acc = 0
///     for k in 0..K { acc += f32(x[m, k]) * f32(w[n, k]) }
///     y[m, n] = bf16(gelu_tanh(acc + f32(bias[n])))
///   } }
std::optional<Contraction> match_contraction(const Stmt& nest);

/// Whether the nest is a contraction with both rows and columns, so that tiles of it reuse their operands.
bool is_matrix_product(const Stmt& nest);

}  // namespace warploom
