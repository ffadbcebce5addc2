#pragma once

#include "analysis/graph/graph.h"
#include "ir/traverse.h"

namespace warploom {

/// A result whose product is summed across blocks, so that a plan whose blocks share out that product's depth can have
/// it too. Attention's gradient for its queries is one, beside those for its keys and values.
struct SharedSum {
  Buffer sums;
  Block before;  ///< Zeroes the sums.
  Result adds;   ///< Adds the product to them.
  Block after;   ///< Finishes the result from them.
};

/// Empty unless the result is a function of one matrix product in `f32`, at its own point.
std::optional<SharedSum> share_sum(const Graph& graph, const Result& result,
                                   const std::map<std::string, Buffer>& buffers, const Ranges& ranges, Names& names);

}  // namespace warploom
