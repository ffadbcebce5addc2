#include <algorithm>
#include <cmath>

#include "common/facts.h"
#include "schedule/estimate/counts.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/reductions.h"
#include "schedule/regions.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

constexpr double most_bytes_of_parts = 256 << 20;
/// Filling a part and adding it up should take no longer than the work that goes into it.
constexpr double bytes_of_parts_for_a_statement = 16;
/// In statements. With less in all, the further launches cost more than they gain.
constexpr double least_work = 4096;
/// The iterations of a loop whose range the schedule cannot see, as that of the paths in a simulation may be.
constexpr double open_count = 1 << 16;

/// The updates of one array by one operation that a loop's iterations share.
struct Total {
  Buffer array;
  Op combine = Op::add;
  std::vector<Expr> targets;
  bool is_atomic = false;  ///< It gets no parts, since they would be large and any order gives the same result.

  [[nodiscard]] bool has(const Store& store) const {
    return store.combine == combine && std::ranges::count(targets, store.target) > 0;
  }
};

struct Parts {
  std::vector<Total> totals;
  std::int64_t count = 0;
};

double bytes_of_a_part(Buffer array, const Restructuring& context) {
  array.type = wide(array.type);
  return bytes_in(array, context.values);
}

double trips_of(const For& loop, const Restructuring& context) {
  return context.is_counted(loop) ? context.iterations_of({&loop}) : open_count;
}

/// Empty if one of their sizes is not known.
std::vector<Total> totals_of(const For& loop, const NestSchedule& options, const Restructuring& context) {
  std::vector<Total> totals;
  for (const Store& update : shared_updates(loop)) {
    const auto array = context.facts.buffers.find(update.target->name);
    if (array == context.facts.buffers.end() || !context.value_of(span_of(array->second))) return {};
    auto total = std::ranges::find_if(totals, [&](const Total& known) {
      return known.array.name == array->first && known.combine == update.combine;
    });
    if (total == totals.end()) total = totals.insert(total, {array->second, *update.combine});
    total->targets.push_back(update.target);
    const double bytes = bytes_of_a_part(total->array, context) * std::min(trips_of(loop, context), open_count);
    total->is_atomic = bytes > most_bytes_of_parts && may_use_atomics(total->combine, total->array.type, options);
  }
  return totals;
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
std::int64_t count_parts(const For& loop, const std::vector<Total>& totals, double points, bool is_for_host,
                         const Restructuring& context) {
  const Target& target = *context.facts.target;
  const Integers values = with_typical_indices({{loop}}, context.values);
  const double trips = trips_of(loop, context);
  const double work = work_in(loop.body, values);
  double bytes = 1;
  for (const Total& total : totals) bytes += total.is_atomic ? 0 : bytes_of_a_part(total.array, context);
  const double room = std::min(most_bytes_of_parts, bytes_of_parts_for_a_statement * points * trips * work) / bytes;
  const double parts = std::min(trips, std::floor(room));
  if (parts < 2 || points * trips * work < least_work) return 0;
  if (std::ranges::none_of(loop.body, has_parallel_loop))
    return 4 * points <= target.multiprocessors * target.resident_threads ? static_cast<std::int64_t>(parts) : 0;
  // In turn, an iteration may use the whole chip. Side by side, it has one block.
  const double phase = work / std::max(phases_in(loop.body, values), 1.0);
  const double busy_blocks = is_for_host ? std::max(phase / work_of_a_launch, 1.0) : 1;
  const double in_turn = parts * std::max(points * busy_blocks / target.multiprocessors, 1.0);
  const double side_by_side = std::ceil(points * parts / target.multiprocessors) * busy_blocks;
  const bool gains = 2 * side_by_side <= in_turn && (context.is_counted(loop) || busy_blocks <= 2);
  return gains ? static_cast<std::int64_t>(parts) : 0;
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

Block with_updates(const Block& block, const Total& total, const auto& change) {
  return rewrite(block, [&](Stmt stmt) -> Block {
    if (const auto* store = as<Store>(stmt); store != nullptr && total.has(*store)) stmt.node = change(*store);
    return {std::move(stmt)};
  });
}

/// `maps` are the loops around `loop` in the nest.
Block with_parts(const std::vector<const For*>& maps, For loop, const Parts& chosen, const SourceSpan& span,
                 Restructuring& context) {
  const auto& [totals, parts] = chosen;
  const Expr trips = trip_count(loop, context.facts.ranges);
  const bool has_part_each = context.value_of(trips) == parts && spans(loop, loop.end);
  const Expr count = has_part_each ? loop.end : constant(Type::i64, parts);
  const Expr part = has_part_each ? loop.index : context.fresh("part", loop.index->type);
  // Where neighbouring threads will take neighbouring parts, those lie side by side.
  const bool is_part_last = std::ranges::none_of(loop.body, has_parallel_loop);
  const auto with_part = [&](std::vector<Expr> list, const Expr& item) {
    list.insert(is_part_last ? list.end() : list.begin(), cast(Type::i64, item));
    return list;
  };
  Block host;
  Block fills;
  Block additions;
  for (const Total& total : totals) {
    if (total.is_atomic) {
      loop.body = with_updates(loop.body, total, [](const Store& store) {
        return atomic_update(*store.combine, store.target, store.value).node;
      });
      continue;
    }
    const Buffer& array = total.array;
    const Type type = wide(array.type);
    const std::string name = context.add_workspace(array.name + "_parts", type, with_part(array.shape, count), host);
    const bool is_set_once = has_part_each && updates_once(loop.body, array.name);
    loop.body = with_updates(loop.body, total, [&](const Store& store) {
      return Store{load(name, type, with_part(store.target->args, part)), cast(type, store.value),
                   is_set_once ? std::nullopt : store.combine};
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

/// For a loop inside these maps. Absent unless they pay.
std::optional<Parts> parts_for(const Stmt& stmt, const std::vector<const For*>& maps, const Restructuring& context) {
  const For& loop = *as<For>(stmt);
  if (loop.kind != LoopKind::reduction || !has_loop(loop.body) || !as_integer(loop.step) ||
      (!maps.empty() && !context.is_counted(loop)))
    return std::nullopt;
  const NestSchedule options = sharing_options(context.settings);
  const bool needs_order = obstacle_to_sharing(loop, {}).has_value();
  const bool is_in_order = needs_order && obstacle_to_sharing(loop, options);
  // Threads share any other such loop well as it is, each with totals of its own.
  if (!is_in_order && !(has_steps(loop.body) && (needs_order || maps.empty()))) return std::nullopt;
  Parts parts = {totals_of(loop, options, context)};
  if (parts.totals.empty()) return std::nullopt;
  parts.count = count_parts(loop, parts.totals, context.iterations_of(maps), is_in_order, context);
  if (parts.count == 0) return std::nullopt;
  const Stmt nest = wrap(maps, {stmt}, stmt.span).front();
  if (!has_steps(loop.body) && is_graph_of_products(nest, context.facts)) return std::nullopt;
  return parts;
}

}  // namespace

Block take_totals_in_parts(Block host, Restructuring& context) {
  const bool is_stated = context.settings.contains("reduce") || context.settings.contains("scatter");
  if (!is_gpu(*context.facts.target) || is_stated) return host;
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
    const bool pays = !maps.empty() && as<For>(block[position])->kind == LoopKind::reduction &&
                      parts_for(block[position], maps, with_temporaries_of(maps, context));
    return pays ? std::optional(Stretch{position, position + 1}) : std::nullopt;
  };
  const auto change = [&](const Stmt& nest) -> Block {
    std::vector<const For*> maps;
    const Stmt* inner = &nest;
    for (const For* map : perfect_nest(nest)) {
      if (map->kind != LoopKind::map || only_loop(map->body) == nullptr) break;
      maps.push_back(map);
      inner = map->body.data();
    }
    const auto parts = parts_for(*inner, maps, context);
    if (!parts) return {nest};
    // The loop is now a map, and there may be another like it inside.
    return take_totals_in_parts(with_parts(maps, *as<For>(*inner), *parts, nest.span, context), context);
  };
  Block result;
  for (const Stmt& stmt : host) {
    const bool is_reduction = as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::reduction;
    append(result, is_reduction && !has_binding(stmt) ? change(stmt) : change_isolated({stmt}, find, change, context));
  }
  return result;
}

}  // namespace warploom
