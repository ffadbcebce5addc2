#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

// Some nests do nothing at nearly all of their points: checks, and fills of rows that something else overwrites.

/// Where rounds store every row from their first range's start to their last one's end, the fill before them keeps to
/// the other rows. Ranges that follow each other leave no gap, even if some run backwards.
///
///   before: z[m, d] = 0;  for e in 0..E { for m in starts[e]..starts[e + 1] { z[m, d] = ... } }
///   after:  if m < starts[0] or starts[E] <= m { z[m, d] = 0 };  for e in 0..E { ... }
Block trim_fills(Block block, Names& names);

/// Gives one block a short reduction to a scalar and the short map that uses it, as in the norm of a single row.
///
///   before: decl s; s = 0; for e in 0..C { s += x[e] }; for c in 0..C { y[c] = x[c] / s }
///   after:  for once in 0..1 { decl s; s = 0; for e in 0..C { s += x[e] }; for c in 0..C { y[c] = x[c] / s } }
Block join_single_rows(const Block& block, const Integers& values, Names& names);

/// Joins such nests, and tiny ones, where they stand together. A launch costs more than its idle threads do.
Block join_small_nests(const Block& block, const Facts& facts, const Integers& values, Names& names);

}  // namespace warploom
