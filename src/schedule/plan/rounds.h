#pragma once

#include "analysis/graph/graph.h"
#include "ir/traverse.h"

namespace warploom {

/// Gives each product in a loop over rounds a nest of its own, with an array for what passes between them. Where ranges
/// overlap, only a row's last round counts, and that reads what the same round stored. Empty unless that holds.
///
///   before: for e { for m in starts[e]..starts[e + 1] { decl h[F]; h[f] = ...; y[m, d] = sum(h[f] * ...) } }
///   after:  decl h[M, F]; for e { for m in ... { h[m, f] = ... } }; for e { for m in ... { y[m, d] = ... } }
std::optional<Block> split_rounds(const Stmt& nest, Names& names);

}  // namespace warploom
