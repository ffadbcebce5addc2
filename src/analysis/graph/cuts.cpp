#include "analysis/graph/cuts.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/factoring.h"
#include "analysis/graph/nodes.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

void add_live_nodes(const Graph& graph, const Expr& expr, std::set<std::string>& seen, std::vector<std::string>& live) {
  for (const std::string& name : nodes_read_by(graph, expr)) {
    if (!seen.insert(name).second) continue;
    const Node& node = graph.nodes.at(name);
    add_live_nodes(graph, node.body, seen, live);
    if (node.initial) add_live_nodes(graph, node.initial, seen, live);
    live.push_back(name);
  }
}

Expr add_node(Graph& graph, Node node) {
  Expr element = load(new_node_name(graph), node.body->type, variables_of(node.dims));
  graph.nodes[element->name] = std::move(node);
  return element;
}

}  // namespace

std::vector<std::string> nodes_read_by(const Graph& graph, const Expr& expr) {
  std::vector<std::string> names;
  visit(expr, [&](const Expr& part) {
    if (is_node(graph, part) && std::ranges::count(names, part->name) == 0) names.push_back(part->name);
  });
  return names;
}

std::vector<std::string> live_nodes(const Graph& graph) {
  std::set<std::string> seen;
  std::vector<std::string> live;
  for (const Result& result : graph.results) add_live_nodes(graph, whole_of(result), seen, live);
  return live;
}

bool is_product(const Node& node) {
  return node.op == Op::add && !node.over.empty() && !node.initial &&
         has_two_sides(unmasked(node.body, constant(node.body->type, 0)).term, node.dims);
}

std::vector<std::string> nodes_below(const Graph& graph, const std::string& node) {
  std::set<std::string> seen;
  std::vector<std::string> below;
  add_live_nodes(graph, load(node, Type::f32), seen, below);
  return below;
}

bool holds_product(const Graph& graph, const std::string& node) {
  return std::ranges::any_of(nodes_below(graph, node),
                             [&](const std::string& name) { return is_product(graph.nodes.at(name)); });
}

bool may_store_in_turn(const Graph& graph) {
  const auto reads_a_result = [&](const Expr& expr, const Expr& own) {
    return contains(expr, [&](const Expr& part) {
      return part->op == Op::load && part != own && std::ranges::any_of(graph.results, [&](const Result& result) {
               return result.target->name == part->name;
             });
    });
  };
  return std::ranges::none_of(live_nodes(graph),
                              [&](const std::string& name) {
                                const Node& node = graph.nodes.at(name);
                                return reads_a_result(node.body, {}) ||
                                       (node.initial && reads_a_result(node.initial, {}));
                              }) &&
         std::ranges::none_of(graph.results,
                              [&](const Result& result) { return reads_a_result(whole_of(result), result.target); });
}

Result replace_by_array(Graph& graph, const std::string& node, const std::string& array) {
  const Node own = graph.nodes.at(node);
  const auto in_array_order = [&](const auto& list) { return own.initial ? with_step_first(list) : list; };
  const Expr steps = own.initial ? simplify(own.over[0].extent) : Expr();
  const std::function<Expr(const Expr&)> replaced = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op != Op::load || part->name != node) return part;
      if (!steps || part->args.back() != steps) return load(array, part->type, in_array_order(part->args));
      std::vector<Expr> last = part->args;
      last.back() = simplify(steps - 1);
      const Substitution point = at_point(own.dims, last);
      return select(less(0, steps), replaced(substitute(own.body, point)), substitute(own.initial, point));
    });
  };
  for (auto& [name, reader] : graph.nodes) {
    reader.body = replaced(reader.body);
    if (reader.initial) reader.initial = replaced(reader.initial);
  }
  for (Result& result : graph.results) {
    result.value = replaced(result.value);
    result.where = replaced(result.where);
  }
  const std::vector<Expr> point = variables_of(own.dims);
  return {.indices = in_array_order(own.dims),
          .target = load(array, own.body->type, in_array_order(point)),
          .value = own.over.empty() ? own.body : load(node, own.body->type, point),
          .span = graph.results[0].span};
}

std::string separate_terms(Graph& graph, const std::string& node, const Index& kept) {
  Node part = graph.nodes.at(node);
  part.dims.push_back(kept);
  std::erase_if(part.over, [&](const Index& index) { return index.name == kept.name; });
  const Expr element = add_node(graph, std::move(part));
  Node& whole = graph.nodes.at(node);
  whole.over = {kept};
  whole.body = element;
  return element->name;
}

std::optional<std::string> separate_lookup(Graph& graph, const std::string& sum,
                                           const std::map<std::string, Buffer>& buffers, const Ranges& ranges) {
  const Node node = graph.nodes.at(sum);
  if (node.op != Op::add || node.initial || may_fault(node.body)) return std::nullopt;
  for (const Expr& factor : factors_of(node.body).factors) {
    const Expr element = unwidened(factor);
    for (std::size_t axis = 0; element->op == Op::load && !is_node(graph, element) && axis < element->args.size();
         ++axis) {
      const Expr& place = element->args[axis];
      const auto moves = [&](const Index& index) { return mentions(place, index.name); };
      if (std::ranges::count_if(node.dims, moves) < 2 || mentions(place, node.over)) continue;
      const Index along = {"place " + new_node_name(graph), simplify(buffers.at(element->name).shape[axis], ranges)};
      std::vector<Expr> subscripts = element->args;
      subscripts[axis] = variable(along.name);
      Node all = {.over = node.over, .body = rewrite(node.body, [&](const Expr& part) {
                                       return part == element ? with_args(element, subscripts) : part;
                                     })};
      std::ranges::copy_if(node.dims, std::back_inserter(all.dims),
                           [&](const Index& index) { return mentions(all.body, index.name); });
      all.dims.push_back(along);
      if (!is_product(all)) continue;
      const Expr lookup = substitute(add_node(graph, std::move(all)), {{along.name, place}});
      const auto look_up = [&](Expr& expr) {
        expr = rewrite(expr, [&](const Expr& part) {
          return part->op == Op::load && part->name == sum ? substitute(lookup, at_point(node.dims, part->args)) : part;
        });
      };
      for (auto& [name, reader] : graph.nodes) {
        look_up(reader.body);
        if (reader.initial) look_up(reader.initial);
      }
      for (Result& result : graph.results) {
        look_up(result.value);
        look_up(result.where);
      }
      return lookup->name;
    }
  }
  return std::nullopt;
}

std::vector<std::string> separate_factors(Graph& graph, const std::string& product) {
  Node node = graph.nodes.at(product);
  std::vector<std::string> names;
  for (const Expr& wide_factor : factors_of(unmasked(node.body, constant(node.body->type, 0)).term).factors) {
    const Expr factor = unwidened(wide_factor);
    const auto has_product = [&](const std::string& name) { return holds_product(graph, name); };
    if (may_fault(factor) || std::ranges::none_of(nodes_read_by(graph, factor), has_product)) continue;
    Node own = {.body = factor};
    for (const std::vector<Index>* group : {&node.dims, &node.over}) {
      std::ranges::copy_if(*group, std::back_inserter(own.dims),
                           [&](const Index& index) { return mentions(factor, index.name); });
    }
    const Expr element = add_node(graph, std::move(own));
    node.body = rewrite(node.body, [&](const Expr& part) { return part == factor ? element : part; });
    names.push_back(element->name);
  }
  graph.nodes.at(product) = std::move(node);
  return names;
}

}  // namespace warploom
