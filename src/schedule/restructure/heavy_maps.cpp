#include <algorithm>

#include "analysis/passes.h"
#include "schedule/estimate/counts.h"
#include "schedule/restructure/isolate.h"
#include "schedule/restructure/passes.h"
#include "schedule/restructure/trial.h"

namespace warploom {
namespace {

/// An iteration with so much work fills the chip by itself, for much longer than its launches take.
constexpr double trips_of_a_heavy_iteration = 1 << 22;
constexpr double bytes_of_a_heavy_temporary = 4 << 20;

bool is_heavy_map(const Stmt& stmt, const Restructuring& context) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->kind != LoopKind::map || has_binding(stmt) || !context.is_counted(*loop)) return false;
  const auto is_large = [&](const Stmt& inner) {
    const auto* decl = as<Decl>(inner);
    const auto is_known = [&](const Expr& extent) { return context.value_of(extent).has_value(); };
    return decl != nullptr && std::ranges::all_of(decl->buffer.shape, is_known) &&
           bytes_in(decl->buffer, context.values) >= bytes_of_a_heavy_temporary;
  };
  const auto is_map = [](const For& inner) { return inner.kind == LoopKind::map; };
  // Many points with large temporaries are better off with a block each.
  const bool has_own = std::ranges::any_of(loop->body, is_large);
  std::vector<const For*> maps = perfect_nest(stmt);
  std::erase_if(maps, [&](const For* inner) { return !is_map(*inner); });
  const bool are_few = context.iterations_of(maps) < context.facts.target->multiprocessors;
  if (!(has_own || (are_few && any_statement(loop->body, is_large))) || !any_loop(loop->body, is_map)) return false;
  Restructuring inside = context;
  inside.host_indices[loop->index->name] = *context.value_of(loop->begin);
  double trips = 0;
  for (const Stmt& inner : loop->body) trips += innermost_trips(inner, inside);
  return trips >= trips_of_a_heavy_iteration && !is_graph_of_products(stmt, context.facts);
}

}  // namespace

Block take_heavy_maps_in_turn(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  for (Stmt& stmt : host) {
    if (!is_heavy_map(stmt, context) || is_near_product(stmt, host)) continue;
    For& loop = *as<For>(stmt);
    loop.kind = LoopKind::sequential;
    loop.reason = "a map whose iterations each fill the chip, and share their large temporaries by taking turns";
    const Block placed = place_temporaries({.body = {stmt}}).body;
    stmt = placed.at(0);
    visit(placed, [&](const Stmt& inner) { learn_workspace({inner}, context.facts); });
  }
  return host;
}

}  // namespace warploom
