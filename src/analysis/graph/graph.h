#pragma once

#include <map>
#include <set>

#include "ir/simplify.h"

namespace warploom {

// What some loop nests compute, with their spelling forgotten. Every elementwise step is inlined, every loop runs over
// a box, and a range that varies is a condition on its terms. So masks and ranges, loops and index statements, and
// named and inline values all give one graph.

/// An `i64` variable that runs over `0..extent`. The extent depends on no other index.
struct Index {
  std::string name;
  Expr extent;
};

/// A reduction or a recurrence. An expression reads it as it reads an array, with a subscript for each of `dims`.
struct Node {
  std::vector<Index> dims;
  std::vector<Index> over;
  Op op = Op::add;
  /// A reduction's term, which is the operator's identity outside its domain. For a recurrence, the next state.
  Expr body;
  /// Only a recurrence has this. Its one index in `over` is also the last of its `dims`: the node holds the state
  /// before that step, and at the index's extent the final state.
  Expr initial;
};

/// `target = value` at each point of `indices` where the condition holds. No two points or results share an element.
struct Result {
  std::vector<Index> indices;
  Expr target;
  Expr value;
  Expr where = boolean(true);
  SourceSpan span;
  bool adds = false;  ///< The value is a sum that is added to the element, so it may be added in parts.
};

/// All loads of arrays see memory as it was before the first store.
struct Graph {
  std::map<std::string, Node> nodes;
  std::vector<Result> results;
  /// If present, all of that is done once for each value of this index, in order. It chooses where results are stored,
  /// and of what earlier rounds stored, a point reads only its own elements.
  std::optional<Index> rounds;
};

/// Runs analysed statements on symbols. What they declare, and the arrays in `unneeded`, give no result.
/// Empty if they do something that a graph cannot say, such as a scatter.
std::optional<Graph> lift(const Block& statements, const std::map<std::string, Buffer>& buffers, const Ranges& ranges,
                          const std::set<std::string>& unneeded = {});

inline bool is_node(const Graph& graph, const Expr& expr) {
  return expr->op == Op::load && graph.nodes.contains(expr->name);
}

/// Gives each of the indices the value at its position.
std::map<std::string, Expr> at_point(const std::vector<Index>& indices, const std::vector<Expr>& values);
/// The index's name in the program.
std::string written_name(const Index& index);

}  // namespace warploom
