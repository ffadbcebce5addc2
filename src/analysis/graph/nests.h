#pragma once

#include "analysis/graph/graph.h"
#include "ir/traverse.h"

namespace warploom {

/// Loop nests that compute the graph, in the form that analysis leaves them in. They store its results in turn.
/// A node becomes an array unless that would save no work.
Block nests_for(const Graph& graph, const std::map<std::string, Buffer>& buffers, const Ranges& ranges, Names& names);

/// A temporary array with an element for each point of the indices.
Buffer array_over(const std::vector<Index>& indices, const std::string& name, Type type);

}  // namespace warploom
