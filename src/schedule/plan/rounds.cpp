#include "schedule/plan/rounds.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/lone_product.h"
#include "analysis/loop_forms.h"
#include "analysis/terms.h"

namespace warploom {
namespace {

/// Whether the nest reads the array only in the row that `target` is in.
bool reads_own_row(const Stmt& nest, const Expr& target, const Expr& row) {
  const auto axis = static_cast<std::size_t>(std::ranges::find(target->args, row) - target->args.begin());
  return !any_node({nest}, [&](const Expr& node) {
    return node->op == Op::load && node->name == target->name && (axis == node->args.size() || node->args[axis] != row);
  });
}

/// The loop with the bodies of the maps in it under the first of them, if all have one range.
std::optional<Stmt> with_one_range(Stmt nest) {
  Block& body = as<For>(nest)->body;
  For* first = as<For>(body.front());
  for (std::size_t at = 1; at < body.size() && first != nullptr; ++at) {
    const For* next = as<For>(body[at]);
    if (next == nullptr || next->kind != LoopKind::map || !same_range(*first, *next)) return std::nullopt;
    if (next->index != first->index && mentions(next->body, first->index->name)) return std::nullopt;
    append(first->body, substitute(next->body, {{next->index->name, first->index}}));
  }
  body.resize(1);
  return nest;
}

}  // namespace

std::optional<Block> split_rounds(const Stmt& nest, Names& names) {
  const std::optional<Stmt> joined = with_one_range(nest);
  const std::vector<const For*> loops = joined ? perfect_nest(*joined) : std::vector<const For*>();
  if (loops.size() != 2 || loop_over_rounds(*joined) != loops[0] || any_node({nest}, may_fault)) return std::nullopt;
  const Expr& row = loops[1]->index;
  const Expr rows = bound_over(loops[1]->end, {{loops[0]->index->name, loops[0]->end}}, Extreme::greatest);
  if (!rows || mentions_any(loops[1]->begin + loops[1]->end, effects_of(nest).writes)) return std::nullopt;

  Block result;
  std::map<std::string, std::string> arrays;
  std::vector<Expr> targets;
  std::set<std::string> read;
  for (Stmt stmt : loops[1]->body) {
    if (auto* decl = as<Decl>(stmt)) {
      Buffer array = {.name = names.fresh(decl->buffer.name), .type = decl->buffer.type, .shape = decl->buffer.shape};
      const auto varies = [&](const Expr& extent) {
        return has_load(extent) || mentions_any(extent, definitions_in(nest));
      };
      if (std::ranges::any_of(array.shape, varies)) return std::nullopt;
      array.shape.insert(array.shape.begin(), rows);
      arrays[decl->buffer.name] = array.name;
      result.push_back({Decl{std::move(array)}, stmt.span});
      continue;
    }
    rewrite_expressions(stmt, [&](const Expr& node) {
      if (node->op != Op::load || !arrays.contains(node->name)) return node;
      std::vector<Expr> subscripts = node->args;
      subscripts.insert(subscripts.begin(), row);
      return load(arrays.at(node->name), node->type, std::move(subscripts));
    });
    const Stmt own = wrap(loops, {stmt}, stmt.span).front();
    const std::optional<LoneProduct> product = lone_product_in(own);
    if (!product || !product->rounds || product->rounds->index != row->name ||
        !std::ranges::all_of(targets, [&](const Expr& target) { return reads_own_row(own, target, row); })) {
      return std::nullopt;
    }
    read.merge(effects_of(own).reads);
    for (const Store& store : product->results) {
      const auto has_name = [&](const Expr& target) { return target->name == store.target->name; };
      if (read.contains(store.target->name) || std::ranges::any_of(targets, has_name)) return std::nullopt;
      targets.push_back(store.target);
    }
    result.push_back(own);
  }
  return result;
}

}  // namespace warploom
