#include <algorithm>
#include <cmath>

#include "common/facts.h"
#include "schedule/estimate/counts.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/reductions.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr double most_bytes_of_parts = 256 << 20;
/// Filling a part and adding it up should take no longer than the work that goes into it.
constexpr double bytes_of_parts_for_a_statement = 16;
/// In statements. With less in all, the further launches cost more than they gain.
constexpr double least_work = 4096;

/// An array that a loop only updates, always by one operation.
struct Total {
  Buffer array;
  Op combine = Op::add;
};

/// Empty unless all that the loop's iterations share is such arrays.
std::vector<Total> totals_of(const For& loop, const Restructuring& context) {
  std::vector<Total> totals;
  for (const auto& [name, combine] : shared_updates(loop)) {
    int others = 0;
    visit_expressions(loop.body, [&](const Expr& node) { others += node->name == name ? 1 : 0; });
    visit(loop.body, [&](const Stmt& stmt) {
      const auto* store = as<Store>(stmt);
      others -= store != nullptr && store->target->name == name && store->combine == combine ? 1 : 0;
    });
    const auto array = context.facts.buffers.find(name);
    if (others != 0 || array == context.facts.buffers.end() || !context.value_of(span_of(array->second))) return {};
    totals.push_back({array->second, combine});
  }
  return totals;
}

bool has_parallel_loop(const Block& block) {
  return any_loop(block, [](const For& loop) { return is_parallel(loop); });
}

bool has_steps(const Block& block) {
  return any_loop(block, [](const For& loop) { return !is_parallel(loop); });
}

/// How many parallel loops, or steps that have none, must run one after another.
double phases_in(const Block& block, const Integers& values) {
  double phases = 0;
  for (const Stmt& stmt : block) {
    double inside = 0;
    for (const Block* inner : blocks_of(stmt)) inside += phases_in(*inner, values);
    const auto* loop = as<For>(stmt);
    if (loop != nullptr) inside = std::max(inside, 1.0);
    const bool is_in_order = loop != nullptr && !is_parallel(*loop);
    phases += inside * (is_in_order ? static_cast<double>(estimate(trip_count(*loop), values)) : 1);
  }
  return phases;
}

/// How many parts pay, where `points` copies of the loop run side by side. 0 if none do.
std::int64_t count_parts(const For& loop, const std::vector<Total>& totals, double points,
                         const Restructuring& context) {
  const Target& target = *context.facts.target;
  const Integers values = with_typical_indices({{loop}}, context.values);
  const double trips = context.iterations_of({&loop});
  const double work = work_in(loop.body, values);
  double bytes = 1;
  for (Total total : totals) {
    total.array.type = wide(total.array.type);
    bytes += bytes_in(total.array, values);
  }
  const double room = std::min(most_bytes_of_parts, bytes_of_parts_for_a_statement * points * trips * work) / bytes;
  const double parts = std::min(trips, std::floor(room));
  // In turn, an iteration may use the whole chip. Side by side, it has one block.
  const double busy_blocks = std::max(work / std::max(phases_in(loop.body, values), 1.0) / work_of_a_launch, 1.0);
  const double waves = std::ceil(points * parts / target.multiprocessors);
  const bool gains =
      has_parallel_loop(loop.body)
          ? 2 * waves * busy_blocks <= parts * std::max(points * busy_blocks / target.multiprocessors, 1.0)
          : 2 <= parts && 4 * points <= target.multiprocessors * target.resident_threads;
  return gains && trips * work >= least_work ? static_cast<std::int64_t>(parts) : 0;
}

/// Whether no element of the array is updated twice in one run of the block. `loops` are those entered so far.
bool updates_once(const Block& block, const std::string& array, std::vector<const For*> loops = {}) {
  const auto is_user = [&](const Stmt& stmt) { return mentions(Block{stmt}, array); };
  if (std::ranges::count_if(block, is_user) > 1) return false;
  const auto user = std::ranges::find_if(block, is_user);
  if (user == block.end()) return true;
  if (const auto* store = as<Store>(*user)) {
    return std::ranges::all_of(loops, [&](const For* loop) {
      const auto follows = [&](const Expr& at) { return as_integer(simplify(at - loop->index, {})).has_value(); };
      return std::ranges::any_of(store->target->args, follows);
    });
  }
  if (const auto* loop = as<For>(*user)) loops.push_back(loop);
  return std::ranges::all_of(blocks_of(*user), [&](const Block* inner) { return updates_once(*inner, array, loops); });
}

/// `maps` are the loops around `loop` in the nest.
Block with_parts(const std::vector<const For*>& maps, For loop, const std::vector<Total>& totals, std::int64_t parts,
                 const SourceSpan& span, Restructuring& context) {
  const Expr trips = trip_count(loop, context.facts.ranges);
  const bool has_part_each = context.value_of(trips) == parts && spans(loop, loop.end);
  const Expr count = has_part_each ? loop.end : constant(Type::i64, parts);
  const Expr part = has_part_each ? loop.index : context.fresh("part", loop.index->type);
  // Where neighbouring threads will take neighbouring parts, those lie side by side.
  const bool is_part_last = !has_parallel_loop(loop.body);
  const auto with_part = [&](std::vector<Expr> list, const Expr& item) {
    list.insert(is_part_last ? list.end() : list.begin(), cast(Type::i64, item));
    return list;
  };
  Block host;
  Block fills;
  Block additions;
  for (const Total& total : totals) {
    const Buffer& array = total.array;
    const Type type = wide(array.type);
    const std::string name = context.add_workspace(array.name + "_parts", type, with_part(array.shape, count), host);
    const bool is_set_once = has_part_each && updates_once(loop.body, array.name);
    loop.body = rewrite(loop.body, [&](Stmt stmt) -> Block {
      if (auto* store = as<Store>(stmt); store != nullptr && store->target->name == array.name) {
        *store = {load(name, type, with_part(store->target->args, part)), cast(type, store->value),
                  is_set_once ? std::nullopt : store->combine};
      }
      return {std::move(stmt)};
    });
    std::vector<Index> indices;
    std::vector<Expr> at;
    for (const Expr& extent : array.shape) indices.push_back({at.emplace_back(context.fresh("e"))->name, extent});
    const Expr each = context.fresh("part");
    const Expr element = load(name, type, with_part(at, each));
    For addition = loop_over(each, 0, count, 1, {assign(load(array.name, array.type, at), element, total.combine)});
    addition.kind = LoopKind::reduction;
    append(additions, over_all(indices, {{std::move(addition), span}}));
    indices.insert(is_part_last ? indices.end() : indices.begin(), {each->name, count});
    if (!overwrites(wrap(maps, {{loop}}, span).front(), context.facts.buffers.at(name)))
      append(fills, over_all(indices, {assign(element, identity_of(total.combine, type))}));
  }
  if (has_part_each) {
    loop.kind = LoopKind::map;
  } else {
    loop.begin = loop.begin + part * loop.step;
    loop.step = constant(loop.step->type, loop.step->integer * parts);
    loop.kind = LoopKind::sequential;
    loop.reason = "these iterations add to the same part of a total";
  }
  append(host, std::move(fills));
  Stmt shared = {std::move(loop), span};
  append(host, wrap(maps, {has_part_each ? shared : Stmt{map_over(part, count, {shared}).node, span}}, span));
  append(host, std::move(additions));
  for (Stmt& stmt : host) stmt.span = span;
  return host;
}

Block with_totals_in_parts(const Stmt& nest, Restructuring& context) {
  if (as<For>(nest) == nullptr || has_binding(nest)) return {nest};
  std::vector<const For*> maps = perfect_nest(nest);
  const auto first = std::ranges::find_if(
      maps, [&](const For* loop) { return loop->kind != LoopKind::map || !context.is_counted(*loop); });
  if (first == maps.end()) return {nest};
  const For& loop = **first;
  maps.erase(first, maps.end());
  if (loop.kind != LoopKind::reduction || !context.is_counted(loop) || !has_loop(loop.body)) return {nest};
  // Threads share any other such loop as it is, each with totals of its own.
  NestSchedule options;
  options.deterministic = switch_setting(context.settings, "deterministic").value_or(true);
  if (!obstacle_to_sharing(loop, options) && !(maps.empty() && has_steps(loop.body))) return {nest};
  const std::vector<Total> totals = totals_of(loop, context);
  const std::int64_t parts = totals.empty() ? 0 : count_parts(loop, totals, context.iterations_of(maps), context);
  if (parts == 0 || (!has_steps(loop.body) && is_graph_of_products(nest, context.facts))) return {nest};
  return with_parts(maps, loop, totals, parts, nest.span, context);
}

}  // namespace

Block take_totals_in_parts(Block host, Restructuring& context) {
  const bool is_stated = context.settings.contains("reduce") || context.settings.contains("scatter");
  if (!is_gpu(*context.facts.target) || is_stated) return host;
  Block result;
  for (const Stmt& stmt : host) append(result, with_totals_in_parts(stmt, context));
  return result;
}

}  // namespace warploom
