#include "analysis/graph/scalar_loops.h"

#include <algorithm>

#include "analysis/graph/conditions.h"

namespace warploom {
namespace {

struct LoopWriter {
  /// Each node's element that is computed already, and the scalar that holds it.
  using Totals = std::vector<std::pair<Expr, Expr>>;

  Expr in_totals(const Expr& expr, Totals& totals, Block& block) const {
    return rewrite(expr, [&](const Expr& node) {
      if (is_node(graph, node)) return total_of(node, totals, block);
      return node->op == Op::load ? padded_load(node, buffers.at(node->name), {}, {}) : node;
    });
  }

  Expr total_of(const Expr& element, Totals& totals, Block& block) const {
    const auto known = std::ranges::find(totals, element, &Totals::value_type::first);
    if (known != totals.end()) return known->second;
    const Node& node = graph.nodes.at(element->name);
    Substitution point = at_point(node.dims, element->args);
    std::vector<Index> over;
    for (const Index& index : node.over) {
      over.push_back({names.fresh(written_name(index)), index.extent});
      point[index.name] = variable(over.back().name);
    }
    const Expr term = substitute(node.body, point);
    visit(term, [&](const Expr& part) {
      if (is_node(graph, part) && !mentions(part, over)) total_of(part, totals, block);
    });

    Expr total = load(names.fresh("total"), element->type);
    const Expr identity = identity_of(node.op, total->type);
    const Masked masked = unmasked(term, identity);
    Totals inside = totals;
    Block body;
    // NaN stays NaN, so its remaining terms are not worth their time.
    const Expr counts = both(equal(total, total), in_totals(all_of(masked.conditions), inside, body));
    Block update;
    const Expr value = in_totals(masked.term, inside, update);
    update.push_back({Store{total, value, node.op}});
    body.push_back({If{counts, std::move(update)}});
    for (const Index& index : over) {
      body = {{For{variable(index.name), constant(Type::i64, 0), index.extent, constant(Type::i64, 1), std::move(body),
                   LoopKind::sequential}}};
    }
    block.push_back({Decl{{.name = total->name, .type = total->type, .space = Space::registers}}});
    block.push_back({Store{total, identity}});
    append(block, std::move(body));
    totals.emplace_back(element, total);
    return total;
  }

  const Graph& graph;
  const std::map<std::string, Buffer>& buffers;
  Names& names;
};

}  // namespace

Expr compute_by_loops(const Graph& graph, const Expr& value, const std::map<std::string, Buffer>& buffers, Names& names,
                      Block& block) {
  LoopWriter::Totals totals;
  return LoopWriter{graph, buffers, names}.in_totals(value, totals, block);
}

}  // namespace warploom
