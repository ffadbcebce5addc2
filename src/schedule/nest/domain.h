#pragma once

#include "analysis/graph/graph.h"
#include "common/facts.h"
#include "schedule/nest/draft.h"

namespace warploom {

/// Loops collapsed into one: a box of indices, the last of them fastest, whose points may run in any order.
struct Domain {
  std::vector<Index> indices;
  Block body;
};

/// The leading map loops of a nest whose extents the host can bound.
std::vector<const For*> outer_loops(const Block& nest, const Draft& draft);
/// The loop, and those perfectly nested in it that can be shared out together with it.
std::vector<const For*> collapsible_loops(const For& loop, const Draft& draft);

/// Counts each index from 0. A loop whose extent depends on another gets its largest extent, and a guard.
Domain domain_of(const std::vector<const For*>& loops, const Ranges& ranges);
/// The domain of `outer_loops`, in the schedule's order and merged. Its body has the schedule's shared loops at `team`.
Domain outer_domain(const Block& nest, Level team, const Draft& draft);
/// Puts the index that most accesses are contiguous along last, then merges.
Domain inner_domain(const For& loop, const Draft& draft);

/// Defines the indices from a number that counts through them.
Block decode(const std::vector<Index>& indices, const Expr& number);
Expr size_of(const std::vector<Index>& indices);

}  // namespace warploom
