#include <algorithm>

#include "analysis/loop_forms.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// With fewer terms in all, the workspace and its launch cost more than they save.
constexpr double fewest_corner_terms = 1 << 20;

/// Stores the inner reduction for each iteration of the outer one, whose range grows with `grower`.
Block with_inner_sums_stored(const Stmt& nest, const For& grower, std::size_t position, Restructuring& context) {
  std::vector<const For*> maps = perfect_nest(nest);
  Block body = maps.back()->body;
  For& outer = *as<For>(body[position]);
  const For inner = *only_loop(outer.body);
  const Store& update = *as<Store>(inner.body[0]);
  const Expr first = simplify(substitute(outer.begin, {{grower.index->name, grower.begin}}));
  const Expr end = simplify(substitute(outer.end, {{grower.index->name, grower.end - 1}}));
  For rows = loop_over(outer.index, first, end, 1, {});
  rows.kind = LoopKind::map;

  std::vector<const For*> others = maps;
  std::ranges::replace(others, &grower, &rows);
  std::vector<Expr> shape;
  std::vector<Expr> subscripts;
  for (const For* map : others) {
    shape.push_back(trip_count(*map, context.facts.ranges));
    subscripts.push_back(simplify(map->index - map->begin));
  }
  Block host = {require_of_sizes(less(grower.begin, grower.end))};
  const Expr& total = update.target;
  const Expr stored = load(context.add_workspace("row_totals", total->type, shape, host), total->type, subscripts);
  append(host, wrap(others,
                    {declare(total->name, total->type),
                     assign(total, identity_of(*update.combine, total->type)),
                     {inner, nest.span},
                     assign(stored, total)},
                    nest.span));
  outer.body = {assign(total, stored, update.combine)};
  append(host, wrap(maps, std::move(body), nest.span));
  return or_in_order(std::move(host), {nest}, context.facts.ranges);
}

std::optional<Block> by_axes(const Stmt& nest, Restructuring& context) {
  const std::vector<const For*> maps = perfect_nest(nest);
  const auto is_plain = [&](const For* map) {
    return map->kind == LoopKind::map && context.is_counted(*map) && map->step->integer == 1;
  };
  if (maps.size() < 2 || !std::ranges::all_of(maps, is_plain) || has_binding(nest)) return std::nullopt;
  const Block& body = maps.back()->body;
  std::set<std::string> changing = definitions_in(body);
  changing.merge(effects_of(nest).writes);
  const auto grows = [&](const For& loop, const For& map) {
    const std::string& index = map.index->name;
    const auto is_fixed = [&](const Expr& bound) { return context.value_of(bound).has_value(); };
    const auto follows = [&](const Expr& bound) {
      return slope_along(bound, index) == 1 && is_fixed(simplify(bound - map.index));
    };
    return loop.kind == LoopKind::reduction && as_integer(loop.step) == 1 &&
           ((is_fixed(loop.begin) && follows(loop.end)) || (follows(loop.begin) && is_fixed(loop.end)));
  };
  for (std::size_t position = 0; position < body.size(); ++position) {
    const auto* outer = as<For>(body[position]);
    const For* inner = outer != nullptr ? only_loop(outer->body) : nullptr;
    const Store* update = inner != nullptr && inner->body.size() == 1 ? as<Store>(inner->body[0]) : nullptr;
    if (update == nullptr || !update->combine || !update->target->args.empty()) continue;
    const auto grower = std::ranges::find_if(maps, [&](const For* map) { return grows(*outer, *map); });
    const auto other = std::ranges::find_if(maps, [&](const For* map) { return grows(*inner, *map); });
    changing.erase(outer->index->name);
    changing.erase(inner->index->name);
    if (grower != maps.end() && other != maps.end() && grower != other && !mentions_any(update->value, changing) &&
        !mentions(update->value, (*grower)->index->name) &&
        context.iterations_of(maps) * context.iterations_of({*grower, *other}) >= fewest_corner_terms) {
      return with_inner_sums_stored(nest, **grower, position, context);
    }
  }
  return std::nullopt;
}

}  // namespace

Block separate_corner_sums(Block host, Restructuring& context) {
  Block result;
  for (Stmt& stmt : host) {
    std::optional<Block> apart = as<For>(stmt) != nullptr ? by_axes(stmt, context) : std::nullopt;
    append(result, apart ? std::move(*apart) : Block{std::move(stmt)});
  }
  return result;
}

}  // namespace warploom
