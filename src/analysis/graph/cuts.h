#pragma once

#include <algorithm>

#include "analysis/graph/graph.h"

namespace warploom {

// Rewrites that let a graph be computed in several launches, with arrays between them.

/// The names of the nodes that the expression reads itself, each once.
std::vector<std::string> nodes_read_by(const Graph& graph, const Expr& expr);
/// Those that the results need, each after the nodes that it reads.
std::vector<std::string> live_nodes(const Graph& graph);
bool is_product(const Node& node);
/// The node, and all that it reads, directly or not.
std::vector<std::string> nodes_below(const Graph& graph, const std::string& node);
/// Whether the node is a matrix product, or reads one.
bool holds_product(const Graph& graph, const std::string& node);

/// Whether the graph means the same when its results are stored one after the other.
bool may_store_in_turn(const Graph& graph);

/// A state's dimensions or subscripts in the order of its array, where each step's tile is contiguous.
template <class T>
std::vector<T> with_step_first(std::vector<T> list) {
  std::ranges::rotate(list, list.end() - 1);
  return list;
}

/// Makes the graph read `array` in place of the node. Returns the result that fills that array, whose indices are the
/// array's axes. For a recurrence it holds the state before each step, and the final state is one step on from there.
Result replace_by_array(Graph& graph, const std::string& node, const std::string& array);

/// Gives the node's terms for each value of `kept` a node of their own, and returns its name.
///
///   before: sum(g(i, j) for i, j)
///   after:  sum(part[i] for i), where part[i] = sum(g(i, j) for j)
std::string separate_terms(Graph& graph, const std::string& node, const Index& kept);
/// If a factor has several of the sum's indices in one subscript, gives a node to the product over all of that axis.
/// The sum is then only a lookup. Returns the new node's name.
///
///   before: sum(q[i, d] * r[i - j + L, d] for d)
///   after:  all[i, i - j + L], where all[i, t] = sum(q[i, d] * r[t, d] for d)
std::optional<std::string> separate_lookup(Graph& graph, const std::string& sum,
                                           const std::map<std::string, Buffer>& buffers, const Ranges& ranges);
/// The name of an index whose one value is 0, so that a load may keep it or drop it.
constexpr const char* only_row = "only row";
/// Adds that index to the result's first one. A vector that keeps it is a matrix of one row.
Result with_one_row(Result result);
/// Gives a node to each largest part of a sum's term that reads reductions of products, and has only their indices.
/// Returns the names of those nodes. Such a part is small, and tiles that run across it cannot compute it. Nor can
/// those of a second pass over a product, which needs the first one's results.
///
///   before: sum(exp(s[i, j] - (top[i] + log(total[i]))) * g[i, d] for i)
///   after:  sum(exp(s[i, j] - part[i]) * g[i, d] for i)
std::vector<std::string> separate_statistics(Graph& graph);
/// The result with an index split in two, if its nodes' factors divide that by a constant, as query heads that share
/// keys do. Empty if there is none.
///
///   before: o[h] = f(q[h], k[h // 4])
///   after:  o[4 * g + m] = f(q[4 * g + m], k[(4 * g + m) // 4])
std::optional<Result> with_groups_apart(const Graph& graph, Result result, const Ranges& ranges);
/// Gives a node to each factor of the product that is made of other products, and returns their names.
std::vector<std::string> separate_factors(Graph& graph, const std::string& product);

}  // namespace warploom
