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

/// The constant that a subscript in the expression, or in a node below it, divides the index by; 0 if none does.
std::int64_t group_size_in(const Graph& graph, const Expr& expr, const Expr& index, const Ranges& ranges) {
  std::int64_t size = 0;
  visit(expr, [&](const Expr& part) {
    for (std::size_t axis = 0; part->op == Op::load && axis < part->args.size() && size == 0; ++axis) {
      const Expr subscript = simplify(part->args[axis], ranges);
      if (is_quotient(subscript) && subscript->args[0] == index) size = subscript->args[1]->integer;
      if (subscript != index || !is_node(graph, part) || graph.nodes.at(part->name).initial) continue;
      const Node& node = graph.nodes.at(part->name);
      size = group_size_in(graph, node.body, variable(node.dims[axis].name), ranges);
    }
  });
  return size;
}

/// An expression as the body of a node, and the subscripts at which that node is the expression.
struct OwnIndices {
  Expr body;
  std::vector<Index> indices;
  std::vector<Expr> subscripts;
};

/// The indices are in the order of the first node that it reads. A subscript such as `4 * g + m` counts as one.
OwnIndices over_own_indices(const Graph& graph, const Expr& expr, const std::vector<Index>& all) {
  OwnIndices own;
  const auto add = [&](const Expr& subscript, const Index& index) {
    if (std::ranges::count(own.subscripts, subscript) > 0) return;
    own.indices.push_back(index);
    own.subscripts.push_back(subscript);
  };
  const auto add_index = [&](const Expr& part) {
    const auto index = std::ranges::find(all, part->name, &Index::name);
    if (index != all.end()) add(part, *index);
  };
  visit(expr, [&](const Expr& part) {
    for (std::size_t axis = 0; axis < part->args.size() && is_node(graph, part); ++axis) {
      const Expr& subscript = part->args[axis];
      const Index& dim = graph.nodes.at(part->name).dims[axis];
      if (subscript->op == Op::add && !has_load(subscript)) add(subscript, {"whole " + dim.name, dim.extent});
      add_index(subscript);
    }
  });
  own.body = rewrite(expr, [&](const Expr& part) {
    const auto same = std::ranges::find(own.subscripts, part);
    return same == own.subscripts.end() ? part : variable(own.indices[same - own.subscripts.begin()].name);
  });
  visit(own.body, add_index);
  return own;
}

/// Whether the sum goes over a product's tiles once more, after a statistic of a chain that starts at that product.
bool follows_chain(const Graph& graph, const std::string& sum) {
  const std::vector<std::string> reads = nodes_read_by(graph, graph.nodes.at(sum).body);
  const auto is_read_product = [&](const std::string& name) {
    return is_product(graph.nodes.at(name)) && std::ranges::count(reads, name) > 0;
  };
  const auto is_second_link = [&](const std::string& name) {
    const Node& node = graph.nodes.at(name);
    return is_product(node) && std::ranges::any_of(nodes_read_by(graph, node.body), is_read_product);
  };
  return !graph.nodes.at(sum).initial && std::ranges::any_of(reads, [&](const std::string& name) {
    const Node& node = graph.nodes.at(name);
    return !is_product(node) && !node.initial && std::ranges::any_of(nodes_read_by(graph, node.body), is_second_link);
  });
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

std::vector<std::string> separate_statistics(Graph& graph) {
  std::vector<std::pair<Expr, std::string>> parts;  // Each with its indices numbered.
  std::vector<std::string> readers = live_nodes(graph);
  std::erase_if(readers, [&](const std::string& name) {
    return !is_product(graph.nodes.at(name)) && !follows_chain(graph, name);
  });
  // Once a part is stored, the tiles that run along it read it too.
  for (std::size_t turn = 0; turn < 2 * readers.size(); ++turn) {
    const std::string& name = readers[turn % readers.size()];
    const Node reader = graph.nodes.at(name);
    // A part must not come to read itself.
    const auto is_below = [&](const auto& part) {
      return std::ranges::count(nodes_below(graph, part.second), name) > 0;
    };
    if (std::ranges::any_of(parts, is_below)) continue;
    const bool is_late = follows_chain(graph, name);
    std::vector<Index> all = reader.dims;
    all.insert(all.end(), reader.over.begin(), reader.over.end());
    const std::function<Expr(const Expr&)> separated = [&](const Expr& written) {
      const auto [expr, own, subscripts] = over_own_indices(graph, written, all);
      bool reads_statistic = false;
      bool is_small = is_float(expr->type) && !may_fault(expr);
      visit(expr, [&](const Expr& part) {
        if (!is_node(graph, part)) return;
        const Node& node = graph.nodes.at(part->name);
        reads_statistic = reads_statistic || holds_product(graph, part->name);
        is_small = is_small && !is_product(node) && !node.initial && node.dims.size() == own.size();
      });
      Substitution numbers;
      for (const Index& index : own)
        numbers[index.name] = call("an index", Type::i64, {index.extent}, {std::ssize(numbers)});
      const Expr key = is_small && reads_statistic ? substitute(expr, numbers) : Expr();
      auto same = key ? std::ranges::find(parts, key, [](const auto& entry) { return entry.first; }) : parts.end();
      const bool is_new =
          key && same == parts.end() && turn < readers.size() && (is_late || mentions(written, reader.over));
      if (is_new) same = parts.emplace(same, key, add_node(graph, {.dims = own, .body = expr})->name);
      if (same == parts.end()) {
        std::vector<Expr> args;
        for (const Expr& arg : written->args) args.push_back(is_node(graph, written) ? arg : separated(arg));
        return with_args(written, std::move(args));
      }
      return load(same->second, expr->type, subscripts);
    };
    const Expr body = separated(reader.body);
    graph.nodes.at(name).body = body;
  }
  std::vector<std::string> names;
  for (const auto& [key, name] : parts) names.push_back(name);
  return names;
}

std::optional<Result> with_groups_apart(const Graph& graph, Result result, const Ranges& ranges) {
  for (auto index = result.indices.begin(); index != result.indices.end(); ++index) {
    const std::int64_t size = group_size_in(graph, result.value, variable(index->name), ranges);
    if (size < 2 || range_of(index->extent, ranges).multiple % size != 0) continue;
    const Index group = {"group " + index->name, simplify(binary(Op::floor_div, index->extent, size))};
    const Index member = {"member " + index->name, constant(Type::i64, size)};
    const Substitution digits = {{index->name, variable(group.name) * size + variable(member.name)}};
    for (Expr* expr : {&result.target, &result.value, &result.where}) *expr = substitute(*expr, digits);
    *index = member;
    result.indices.insert(index, group);
    return result;
  }
  return std::nullopt;
}

Result with_one_row(Result result) {
  if (result.indices.empty()) return result;
  const Substitution in_row = {{result.indices[0].name, variable(result.indices[0].name) + variable(only_row)}};
  for (Expr* expr : {&result.target, &result.value, &result.where}) *expr = substitute(*expr, in_row);
  result.indices.push_back({only_row, constant(Type::i64, 1)});
  return result;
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
