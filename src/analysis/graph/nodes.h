#pragma once

#include "analysis/graph/graph.h"

namespace warploom {

/// A graph while it is being lifted.
struct GraphDraft {
  Graph graph;
  std::vector<Index> indices;                      ///< Every one so far. No two share a name.
  std::vector<std::pair<Expr, std::string>> keys;  ///< Each reduction with its indices numbered, and its name.
};

Index new_index(GraphDraft& draft, const std::string& written, const Expr& extent);
/// A name that no array has.
std::string new_node_name(const Graph& graph);
/// The element that holds `term` reduced over the indices. Equal reductions share a node.
Expr reduction_of(GraphDraft& draft, Op op, const Expr& term, std::vector<Index> over);
/// What the result's element ends as, with all that the result reads in it.
inline Expr whole_of(const Result& result) { return select(result.where, result.value, result.target); }
std::vector<Expr> variables_of(const std::vector<Index>& indices);

}  // namespace warploom
