#pragma once

#include "analysis/graph/graph.h"
#include "ir/traverse.h"

namespace warploom {

/// Appends plain loops that compute the reductions which `value` reads, and returns it in terms of their totals.
/// Every load is padded, since a reduction is computed even where its reader leaves it out.
Expr compute_by_loops(const Graph& graph, const Expr& value, const std::map<std::string, Buffer>& buffers, Names& names,
                      Block& block);

}  // namespace warploom
