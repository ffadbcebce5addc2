#pragma once

#include "analysis/contraction.h"
#include "ir/evaluate.h"

namespace warploom {

/// A contraction that may store only some of its points. Its factors can be read at all of them.
struct ClippedContraction : Contraction {
  Expr stored;  ///< A condition on indices and sizes; absent if every point is stored.
  /// More indices of the rows or the columns, with constant extents. A result is a function of the sums at all their
  /// values, which the epilogue names by `pooled_sum`.
  std::vector<Index> pool;
  bool pools_rows = false;
};

/// Reads a contraction, perhaps in segments or pooled, or one whose stores are all under a last condition:
///
///   for m in 0..M { for n in 0..N { decl acc; ...; if 2 * m + n < L { y[2 * m + n] = acc } } }
std::optional<ClippedContraction> match_clipped_contraction(const Stmt& nest);

/// Gives a contraction that has few or no rows or columns more, by splitting a batch index that one factor only
/// divides. `premises` receives what the split needs of the sizes.
///
///   before: batch f;               x[m, f // 32 * 16 + k] * w[f, k]
///   after:  batch g, columns f;    x[m, g * 16 + k] * w[g * 32 + f, k]
void split_divided_index(ClippedContraction& product, const Integers& values, std::vector<Expr>& premises);

}  // namespace warploom
