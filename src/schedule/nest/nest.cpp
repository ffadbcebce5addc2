#include "schedule/nest/nest.h"

#include "schedule/nest/loops.h"
#include "schedule/nest/temporaries.h"
#include "schedule/settings.h"

namespace warploom {

NestSchedule choose_nest(const Block& /*nest*/, const Facts& facts, const Integers& /*values*/,
                         const Settings& settings) {
  const int threads = integer_setting(settings, "threads", 1, facts.target->max_block_threads).value_or(256);
  return {threads, {{"threads", std::to_string(threads), "a thread for each point of the outer map loops"}}};
}

std::vector<Settings> alternatives_to(const NestSchedule& /*schedule*/) { return {{{"threads", "128"}}}; }

Block apply_nest(const Block& nest, const NestSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names) {
  const Block bounded = rewrite(with_bounded_temporaries(nest, facts.ranges), [](Stmt stmt) -> Block {
    if (auto* loop = as<For>(stmt)) loop->level = Level::none;
    return {std::move(stmt)};
  });
  std::vector<const For*> outer;
  std::vector<Expr> extents;
  const Block* inside = &bounded;
  while (const For* loop = only_loop(*inside)) {
    const Expr extent = upper_bound(trip_count(*loop, facts.ranges), outer, facts.ranges);
    if (loop->kind != LoopKind::map || !extent) break;
    outer.push_back(loop);
    extents.push_back(extent);
    inside = &loop->body;
  }
  const Expr block = variable(names.fresh("block"));
  const Expr thread = variable(names.fresh("thread"));
  const Expr point = variable(names.fresh("point"));
  Block body = *inside;
  Expr points = constant(Type::i64, 1);
  for (std::size_t depth = outer.size(); depth-- > 0;) {
    const For& loop = *outer[depth];
    const Expr trip = depth == 0 ? udiv(point, points) : umod(udiv(point, points), extents[depth]);
    const Expr trips = trip_count(loop, facts.ranges);
    body.insert(body.begin(), let(loop.index, loop.begin + trip * loop.step));
    if (trips != extents[depth]) body = guarded(less(trip, trips), body);
    points = extents[depth] * points;
  }
  const int threads = outer.empty() ? 1 : schedule.threads;
  const bool large = has_large_temporary(body);
  const Expr blocks = minimum(ceil_div(points, threads), large ? facts.target->multiprocessors : 1 << 21);
  Block host;
  body = move_to_workspace(
      body, [](const Buffer& buffer) { return !register_count(buffer); },
      {umod(block, blocks) * threads + thread, blocks * threads, true}, facts.ranges, names, host);
  body = {let(point, block * threads + thread), {If{less(point, points), body, {}}}};
  body = {across(Level::grid_x, block, ceil_div(points, threads), {across(Level::block_x, thread, threads, body)})};
  host.push_back({Launch{.name = name, .grid = {blocks, 1, 1}, .block = {threads, 1, 1}, .body = body}});
  return host;
}

}  // namespace warploom
