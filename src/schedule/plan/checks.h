#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

// Tiles compute a product throughout its box, so they cannot report only the bad accesses that its conditions let
// happen. Those are checked ahead of it.
//
//   before: for i { for j in 0..i { for d { ... x[at[j], d] if at[j] < X else report ... } } }
//   after:  for j { if X <= at[j] { for i { if j < i { report } } } }
//           for i { for j in 0..i { for d { ... x[at[j], d] if at[j] < X else 0 ... } } }

bool has_reports(const Stmt& nest);
/// The nest with bad accesses reading zero and storing nothing, as before, but in silence.
Block without_reports(const Block& block);
/// Nests that make the same reports, and do nothing else. Empty if those depend on what the nest writes.
std::optional<Block> checks_of(const Stmt& nest, const Facts& facts, Names& names);

}  // namespace warploom
