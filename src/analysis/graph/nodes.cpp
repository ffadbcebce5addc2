#include "analysis/graph/nodes.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/factoring.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Those of `indices` that the expression mentions, in the order in which it first does.
std::vector<Index> in_order_of_use(const Expr& expr, const std::vector<Index>& indices) {
  std::vector<Index> found;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::variable || std::ranges::count(found, node->name, &Index::name) > 0) return;
    const auto index = std::ranges::find(indices, node->name, &Index::name);
    if (index != indices.end()) found.push_back(*index);
  });
  return found;
}

Expr key_of(const Node& node) {
  Substitution numbers;
  std::vector<Expr> parts;
  for (const std::vector<Index>* group : {&node.dims, &node.over}) {
    for (const Index& index : *group) {
      numbers[index.name] = variable(fmt::format("index {}", parts.size()));
      parts.push_back(index.extent);
    }
  }
  // Two accesses that fail together need only one report.
  parts.push_back(rewrite(substitute(node.body, numbers), [](const Expr& part) {
    return part->op == Op::call && part->name == "report_fault" ? call("a fault", part->type, {}) : part;
  }));
  return call("a key", node.body->type, parts, {static_cast<std::int64_t>(node.op), std::ssize(node.over)});
}

bool moves_two(const std::vector<Expr>& factors, const Index& index) {
  return std::ranges::count_if(factors, [&](const Expr& factor) { return mentions(factor, index.name); }) > 1;
}

/// A sum of sums of products is one sum, if its outer indices move both factors as the inner ones do. Scales around
/// the inner sum join its factors. Returns the term of that one sum, and adds to `over`; absent if there is none.
///
///   sum(sum(x[m, g, k] * w[n, g, k] for k) * s[m, g] for g)   ->   sum(x[m, g, k] * w[n, g, k] * s[m, g] for g, k)
Expr as_one_sum(GraphDraft& draft, const Expr& term, const std::vector<Index>& dims, std::vector<Index>& over) {
  const auto is_read = [&](const Expr& expr) { return is_node(draft.graph, expr); };
  std::vector<Expr> reads;
  visit(term, [&](const Expr& part) {
    if (is_read(part)) reads.push_back(part);
  });
  if (reads.size() != 1 || std::ranges::count(factors_of(term).factors, reads[0]) != 1) return {};
  const Node& inner = draft.graph.nodes.at(reads[0]->name);
  if (inner.initial || inner.op != Op::add) return {};
  Substitution point = at_point(inner.dims, reads[0]->args);
  const auto with_inner = [&](const Expr& body) {
    return rewrite(term, [&](const Expr& part) { return is_read(part) ? body : part; });
  };
  const Expr body = substitute(inner.body, point);
  const std::vector<Expr> factors = factors_of(body).factors;
  if (!std::ranges::all_of(over, [&](const Index& index) { return moves_two(factors, index); })) return {};
  // Only operands of one byte have their sums promoted in any case, which is when a scale costs nothing more.
  const auto is_byte = [](const Expr& factor) { return bytes_of(unwidened(factor)->type) == 1; };
  if (term != reads[0] && !(std::ranges::all_of(factors, is_byte) && has_two_sides(with_inner(body), dims))) return {};
  for (const Index& index : inner.over) {
    over.push_back(new_index(draft, written_name(index), index.extent));
    point[index.name] = variable(over.back().name);
  }
  return with_inner(substitute(inner.body, point));
}

/// Two indices that walk one axis of a product's operands, a block at a time, are one. Returns the term in that index,
/// which replaces them in `over`; absent if there are no such two.
///
///   sum(x[g * 128 + k] * w[g * 128 + k] * s[g] for g, k)   ->   sum(x[k] * w[k] * s[k // 128] for k)
Expr with_joined_indices(GraphDraft& draft, const Expr& term, std::vector<Index>& over) {
  for (const Index& inner : over) {
    const std::int64_t size = as_integer(inner.extent).value_or(0);
    for (const Index& outer : size > 1 ? over : std::vector<Index>()) {
      if (outer.name == inner.name || !mentions(term, inner.name)) continue;
      const Expr joined =
          simplify(substitute(term, {{inner.name, variable(inner.name) - variable(outer.name) * size}}));
      const auto has_both = [&](const Expr& factor) {
        return mentions(factor, inner.name) && mentions(factor, outer.name);
      };
      const std::vector<Expr> factors = factors_of(joined).factors;
      if (std::ranges::any_of(factors, has_both) || !moves_two(factors, inner)) continue;
      const Index whole = new_index(draft, written_name(inner), simplify(outer.extent * size));
      const Expr index = variable(whole.name);
      const Substitution point = {{inner.name, index}, {outer.name, binary(Op::floor_div, index, size)}};
      std::erase_if(over, [&](const Index& own) { return point.contains(own.name); });
      over.push_back(whole);
      return substitute(joined, point);
    }
  }
  return {};
}

/// A sum of several products, or of a negated one, in terms of a node for each; absent for any other sum.
///
///   sum(-(a * b + c * d) for k)   ->   -(sum(a * b for k) + sum(c * d for k))
Expr sum_of_each_product(GraphDraft& draft, const Expr& term, const std::vector<Index>& dims,
                         const std::vector<Index>& over) {
  const Expr zero = constant(term->type, 0);
  const Masked masked = unmasked(term, zero);
  const std::function<Expr(const Expr&)> summed = [&](const Expr& part) -> Expr {
    const Factors parts = factors_of(part);
    if (part->op == Op::add || part->op == Op::sub || part->op == Op::negate) {
      std::vector<Expr> sums;
      for (const Expr& arg : part->args) sums.push_back(summed(arg));
      if (std::ranges::any_of(sums, [](const Expr& sum) { return !sum; })) return {};
      // An empty sum is 0, and not -0.
      return part->op == Op::negate ? zero - sums[0] : with_args(part, sums);
    }
    if (parts.negated && parts.divisors.empty())
      return summed(unary(Op::negate, product_of(parts.factors, part->type)));
    const auto is_depth = [&](const Index& index) { return moves_two(parts.factors, index); };
    if (part == masked.term || !has_two_sides(part, dims) || !std::ranges::all_of(over, is_depth)) return {};
    return reduction_of(draft, Op::add, select(all_of(masked.conditions), part, zero), over);
  };
  return summed(masked.term);
}

/// A sum of three or more factors may hold a matrix product of two of them. Returns the term with that product as a
/// node, and takes its indices out of `over`; absent if there is none.
///
///   sum(x[m, i] * a[i, j] * x[m, j] for i, j)   ->   sum(sum(x[m, i] * a[i, j] for i) * x[m, j] for j)
Expr with_inner_product(GraphDraft& draft, const Expr& term, std::vector<Index>& over) {
  const auto [factors, divisors, negated] = factors_of(term);
  if (factors.size() < 3 || !divisors.empty() || negated || over.size() < 2) return {};
  for (std::size_t first = 0; first < factors.size(); ++first) {
    for (std::size_t second = first + 1; second < factors.size(); ++second) {
      std::vector<Expr> rest = factors;
      rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(second));
      rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(first));
      const Expr others = product_of(rest, term->type);
      std::vector<Index> inner;
      std::vector<Index> outer;
      for (const Index& index : over) {
        const bool is_inner = moves_two({factors[first], factors[second]}, index) && !mentions(others, index.name);
        (is_inner ? inner : outer).push_back(index);
      }
      const Expr pair = factors[first] * factors[second];
      if (inner.empty() || outer.empty() || !has_two_sides(pair, draft.indices)) continue;
      over = std::move(outer);
      return reduction_of(draft, Op::add, pair, inner) * others;
    }
  }
  return {};
}

}  // namespace

std::map<std::string, Expr> at_point(const std::vector<Index>& indices, const std::vector<Expr>& values) {
  Substitution point;
  for (std::size_t at = 0; at < indices.size(); ++at) point[indices[at].name] = values[at];
  return point;
}

std::string written_name(const Index& index) { return index.name.substr(0, index.name.find(' ')); }

std::vector<Expr> variables_of(const std::vector<Index>& indices) {
  std::vector<Expr> variables;
  for (const Index& index : indices) variables.push_back(variable(index.name));
  return variables;
}

// No name in a program holds a space.
Index new_index(GraphDraft& draft, const std::string& written, const Expr& extent) {
  return draft.indices.emplace_back(Index{fmt::format("{} {}", written, draft.indices.size()), extent});
}

std::string new_node_name(const Graph& graph) { return fmt::format("node {}", graph.nodes.size()); }

Expr reduction_of(GraphDraft& draft, Op op, const Expr& term, std::vector<Index> over) {
  std::vector<Index> dims = in_order_of_use(term, draft.indices);
  std::erase_if(dims, [&](const Index& index) { return std::ranges::count(over, index.name, &Index::name) > 0; });
  if (op == Op::add) {
    if (Expr sum = sum_of_each_product(draft, term, dims, over)) return sum;
    Expr regrouped = as_one_sum(draft, term, dims, over);
    if (!regrouped && over.size() > 1) regrouped = with_joined_indices(draft, term, over);
    if (!regrouped && !has_two_sides(term, dims)) regrouped = with_inner_product(draft, term, over);
    if (regrouped) return reduction_of(draft, op, regrouped, std::move(over));
  }
  Node node = {.dims = std::move(dims), .over = in_order_of_use(term, over), .op = op, .body = term};
  std::ranges::copy_if(over, std::back_inserter(node.over),
                       [&](const Index& index) { return !mentions(term, index.name); });
  const Expr key = key_of(node);
  const std::vector<Expr> subscripts = variables_of(node.dims);
  const auto same = std::ranges::find(draft.keys, key, [](const auto& entry) { return entry.first; });
  if (same != draft.keys.end()) return load(same->second, term->type, subscripts);
  const std::string name = new_node_name(draft.graph);
  draft.keys.emplace_back(key, name);
  draft.graph.nodes[name] = std::move(node);
  return load(name, term->type, subscripts);
}

}  // namespace warploom
