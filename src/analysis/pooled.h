#pragma once

#include "analysis/clipped.h"

namespace warploom {

/// Reads a contraction of which each result depends on a few points:
///
///   for m in 0..M { for n in 0..N {
///     decl z: f32[2]
///     for r in 0..2 { decl acc; acc = 0; for k in 0..K { acc += x[2 * m + r, k] * w[n, k] }; z[r] = relu(acc) }
///     y[m, n] = max(z[0], z[1])
///   } }
std::optional<ClippedContraction> match_pooled_contraction(const Stmt& nest);

/// What the epilogue calls a product's sum at one point of the pool. Points are numbered with the first index fastest.
Expr pooled_sum(const Expr& sum, std::int64_t point);

}  // namespace warploom
