#include <algorithm>

#include "analysis/dependence.h"
#include "ir/exits.h"
#include "schedule/nest/costs.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// A stencil that reaches further ahead in the row above has fronts that are too short.
constexpr std::int64_t steepest_front = 3;
/// With fewer points on a front, its barrier costs more than they gain.
constexpr double fewest_points_on_a_front = 16;
/// In statements. An iteration with more has loops that threads can share as they are.
constexpr double most_work_of_a_point = 256;

/// Whether every iteration that conflicts with a later one lies on an earlier front.
bool follows_fronts(const Stmt& nest, std::int64_t slope, Restructuring& context) {
  const For& rows = *as<For>(nest);
  const For& columns = *only_loop(rows.body);
  const Expr row = context.fresh("row");
  const Expr column = context.fresh("column");
  const std::set<std::string> written = arrays_written_by(nest);
  const auto accesses = [&](const Block& block) { return accesses_of({If{boolean(true), block, {}}}, written); };
  Premises premises = context.facts.premises;
  for (const auto& [loop, other] : {std::pair(&rows, row), std::pair(&columns, column)}) {
    for (const Expr& index : {loop->index, other})
      premises.insert(premises.end(), {less_equal(loop->begin, index), less(index, loop->end)});
  }
  premises.insert(premises.end(),
                  {less(rows.index, row), less_equal(row * slope + column, rows.index * slope + columns.index)});
  const Block later = substitute(columns.body, {{rows.index->name, row}, {columns.index->name, column}});
  return !find_conflict(accesses(columns.body), accesses(later), {}, premises);
}

/// The block's one loop, which reads from its array again what analysis has it carry in scalars.
///
///   before: decl last; last = c[i, 0]; for j in 1..N { let v = f(last); c[i, j] = v; last = v }
///   after:  for j in 1..N { let v = f(c[i, j - 1]); c[i, j] = v }
std::optional<For> without_carried_scalars(const Block& block) {
  if (block.size() % 2 == 0 || as<For>(block.back()) == nullptr) return std::nullopt;
  For loop = *as<For>(block.back());
  for (std::size_t at = block.size() - 1; at > 0; at -= 2) {
    const auto* start = as<Store>(block[at - 1]);
    if (start == nullptr || as<Decl>(block[at - 2]) == nullptr || start->combine || !start->target->args.empty() ||
        start->target->name != name_defined_by(block[at - 2]) || start->value->op != Op::load) {
      return std::nullopt;
    }
    const auto only_store_to = [&](const std::string& name) {
      const auto writes = [&](const Stmt& stmt) { return effects_of(stmt).writes.contains(name); };
      const auto found = std::ranges::find_if(loop.body, writes);
      const bool is_one =
          std::ranges::count_if(loop.body, writes) == 1 && as<Store>(*found) && !as<Store>(*found)->combine;
      return is_one ? found : loop.body.end();
    };
    const auto keeps = only_store_to(start->target->name);
    const auto stores = only_store_to(start->value->name);
    if (keeps == loop.body.end() || stores == loop.body.end()) return std::nullopt;
    const Store stored = *as<Store>(*stores);
    const Expr before = simplify(substitute(stored.target, {{loop.index->name, loop.index - loop.step}}));
    const auto moves = [&](const Expr& place) { return slope_along(place, loop.index->name).value_or(0) != 0; };
    if (stored.value->op != Op::variable || stored.value != as<Store>(*keeps)->value ||
        std::ranges::none_of(stored.target->args, moves) || mentions_any(before, definitions_in(loop.body)) ||
        simplify(substitute(before, {{loop.index->name, loop.begin}})) != simplify(start->value) ||
        mentions(Block(keeps + 1, loop.body.end()), start->target->name)) {
      return std::nullopt;
    }
    loop.body.erase(keeps);
    loop.body = map_accesses(loop.body, start->target->name, [&](const Expr&) -> const Expr& { return before; });
  }
  return loop;
}

std::optional<Stmt> by_fronts(const Stmt& nest, Restructuring& context) {
  const For& rows = *as<For>(nest);
  const auto is_plain = [&](const For& loop) {
    return loop.kind == LoopKind::sequential && loop.level == Level::none && context.is_counted(loop) &&
           std::abs(loop.step->integer) == 1 && context.iterations_of({&loop}) >= fewest_points_on_a_front;
  };
  const std::optional<For> columns = is_plain(rows) ? without_carried_scalars(rows.body) : std::nullopt;
  // Workspace that an iteration declares is one array for all of them.
  const auto is_for_host = [](const Stmt& stmt) {
    return as<Check>(stmt) != nullptr ||
           (as<Decl>(stmt) != nullptr && as<Decl>(stmt)->buffer.space != Space::registers);
  };
  if (!columns || !is_plain(*columns) || any_loop({nest}, may_end_early) || any_statement(rows.body, is_for_host) ||
      work_in(columns->body, with_typical_indices({nest}, context.values)) > most_work_of_a_point) {
    return std::nullopt;
  }
  const Expr& i = rows.index;
  const Expr& j = columns->index;
  const Expr height = trip_count(rows, context.facts.ranges);
  const Expr width = trip_count(*columns, context.facts.ranges);
  const Block body = simplify(substitute(
      columns->body, {{i->name, rows.begin + i * rows.step}, {j->name, columns->begin + j * columns->step}}));
  const Stmt counted = {loop_over(i, 0, height, 1, {{loop_over(j, 0, width, 1, body)}})};
  for (std::int64_t slope = 1; slope <= steepest_front; ++slope) {
    if (!follows_fronts(counted, slope, context)) continue;
    const Expr front = context.fresh("front");
    const Expr first = maximum(binary(Op::floor_div, front - width, slope) + 1, 0);
    const Expr end = minimum(binary(Op::floor_div, front, slope) + 1, height);
    For points =
        loop_over(i, simplify(first), simplify(end), 1, simplify(substitute(body, {{j->name, front - i * slope}})));
    points.kind = LoopKind::map;
    For fronts = loop_over(front, 0, simplify((height - 1) * slope + width), 1, {{std::move(points), nest.span}});
    fronts.kind = LoopKind::sequential;
    fronts.reason = "each wavefront needs the one before";
    return Stmt{std::move(fronts), nest.span};
  }
  return std::nullopt;
}

void skew_within(Block& block, double points, Restructuring& context) {
  const Target& target = *context.facts.target;
  for (Stmt& stmt : block) {
    auto* loop = as<For>(stmt);
    // Where the maps around it fill the chip, a thread for each does no work twice and needs no barrier.
    if (loop == nullptr || has_binding(stmt) || 8 * points >= target.multiprocessors * target.resident_threads)
      continue;
    if (auto skewed = by_fronts(stmt, context)) {
      stmt = std::move(*skewed);
    } else if (loop->kind == LoopKind::map && context.is_counted(*loop)) {
      skew_within(loop->body, points * context.iterations_of({loop}), context);
    } else if (loop->kind == LoopKind::sequential) {
      skew_within(loop->body, points, context);
    }
  }
}

}  // namespace

Block skew_to_wavefronts(Block host, Restructuring& context) {
  if (is_gpu(*context.facts.target)) skew_within(host, 1, context);
  return host;
}

}  // namespace warploom
