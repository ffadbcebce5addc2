#include <algorithm>

#include "schedule/restructure/passes.h"
#include "schedule/restructure/trial.h"

namespace warploom {
namespace {

/// With less work in all, a second launch costs more than sharing the rows gains.
constexpr double fewest_trips_in_rows = 1 << 18;
/// A thread gets through a shorter row as fast as a team does.
constexpr double shortest_shared_row = 48;

/// The updates of what the nest does not declare. Empty unless each is of one element all the way through.
std::vector<Store> totals_of(const Stmt& nest) {
  const std::set<std::string> own = definitions_in(nest);
  std::vector<Store> totals;
  bool is_plain = true;
  visit({nest}, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || own.contains(store->target->name)) return;
    const auto known = std::ranges::find(totals, store->target, &Store::target);
    is_plain = is_plain && store->combine && store->target->args.empty() &&
               wide(store->target->type) == store->target->type &&
               (known == totals.end() || known->combine == store->combine);
    if (known == totals.end()) totals.push_back(*store);
  });
  return is_plain ? totals : std::vector<Store>();
}

std::optional<Block> with_rows_apart(const Stmt& nest, Restructuring& context) {
  if (as<For>(nest) == nullptr || has_binding(nest)) return std::nullopt;
  const std::vector<const For*> loops = perfect_nest(nest);
  const auto is_plain = [&](const For* loop) {
    return loop->kind == LoopKind::reduction && context.is_counted(*loop) && spans(*loop, loop->end);
  };
  if (!std::ranges::all_of(loops, is_plain) || !has_loop(loops.back()->body)) return std::nullopt;
  const double trips = innermost_trips(nest, context);
  if (trips < fewest_trips_in_rows || trips < shortest_shared_row * context.iterations_of(loops)) return std::nullopt;
  const std::vector<Store> totals = totals_of(nest);
  if (totals.empty()) return std::nullopt;

  std::vector<Expr> shape;
  std::vector<Expr> row;
  for (const For* loop : loops) {
    shape.push_back(loop->end);
    row.push_back(loop->index);
  }
  Block host;
  Block body = loops.back()->body;
  Block additions;
  for (const Store& total : totals) {
    const Type type = total.target->type;
    const Expr term = load(context.add_workspace(total.target->name + "_rows", type, shape, host), type, row);
    const Expr own = load(context.names.fresh("row_total"), type);
    body = map_accesses(body, total.target->name, [&](const Expr&) -> const Expr& { return own; });
    body.insert(body.begin(), {declare(own->name, type), assign(own, identity_of(*total.combine, type))});
    body.push_back(assign(term, own));
    additions.push_back(assign(total.target, term, total.combine));
  }
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
    body = {{map_over((*loop)->index, (*loop)->end, std::move(body)).node, nest.span}};
  append(host, std::move(body));
  append(host, wrap(loops, std::move(additions), nest.span));
  return host;
}

}  // namespace

Block separate_row_totals(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  Block result;
  for (const Stmt& stmt : host) append(result, with_rows_apart(stmt, context).value_or(Block{stmt}));
  return result;
}

}  // namespace warploom
