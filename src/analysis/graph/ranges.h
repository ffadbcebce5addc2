#pragma once

#include "analysis/graph/graph.h"

namespace warploom {

/// `begin..end` of an index. The bounds are data, and may lie anywhere.
struct DataRange {
  std::string index;
  Expr begin;
  Expr end;
};

/// The condition as such a range of one of the indices, whose bounds mention none of them. Empty if it is more.
std::optional<DataRange> as_data_range(const Expr& condition, const std::vector<Index>& indices);

/// The loop of the perfect nest that takes one range from data after another; null if there is none.
///
///   for e in 0..E { for m in starts[e]..starts[e + 1] { y[m] = ... } }
const For* loop_over_rounds(const Stmt& nest);

/// Whether each point keeps to elements of its own, so that what one round stores reaches only that point in the next.
bool points_stay_apart(const Graph& graph, const std::set<std::string>& written);

}  // namespace warploom
