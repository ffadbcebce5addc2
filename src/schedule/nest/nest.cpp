#include "schedule/nest/nest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "schedule/nest/arrival.h"
#include "schedule/nest/bins.h"
#include "schedule/nest/neighbours.h"
#include "schedule/nest/room.h"
#include "schedule/nest/uneven.h"
#include "schedule/precision.h"
#include "schedule/sums.h"

namespace warploom {

std::string details_of(const NestSchedule& schedule) {
  const NestSchedule& s = schedule;
  return fmt::format(
      "{} {} {} {} {} {} {}", static_cast<int>(s.form), s.order, s.shared, s.bins, s.column_sums, s.resident,
      std::tuple(s.threads, s.team, s.split, s.cluster, s.vector, s.unroll, s.hold, s.loads_early, s.on_chip, s.columns,
                 static_cast<int>(s.reduce), s.deterministic, s.long_sums, s.small, s.most_blocks));
}

std::vector<Settings> alternatives_to(const NestSchedule& schedule) {
  if (schedule.form == Form::bound) return {};
  std::vector<Settings> changes;
  const auto around = [&](const char* key, int value) {
    changes.push_back({{key, std::to_string(value * 2)}});
    if (value > 1) changes.push_back({{key, std::to_string(value / 2)}});
  };
  if (schedule.team > 1) around("team", schedule.team);
  if (schedule.split > 1) around("split", schedule.split);
  if (schedule.form == Form::tiles) around("columns", schedule.columns);
  around("unroll", schedule.unroll);
  around("threads", schedule.threads);
  changes.push_back({{"stage", schedule.form == Form::tiles ? "off" : "on"}});
  if (schedule.hold) changes.push_back({{"hold", "off"}});
  return changes;
}

Block apply_nest(const Block& nest, const NestSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names) {
  const Block body = prepared(nest, facts);
  if (body.empty()) return {};
  Draft draft(body, schedule, facts, names);
  Launch& launch = draft.launch;
  launch.name = name;
  switch (schedule.form) {
    case Form::points: build_points(body, draft); break;
    case Form::rows: build_rows(body, draft); break;
    case Form::uneven: build_uneven_rows(body, draft); break;
    case Form::tiles: build_tiles(body, draft); break;
    case Form::bound: build_bound(body, draft); break;
  }
  if (schedule.form != Form::bound) launch.body = with_neighbours_joined(std::move(launch.body), draft);
  finish_across_grid(draft);
  if (facts.approximate) launch.body = with_shared_reciprocals(launch.body, names);
  const SumContext sums = {
      .ranges = draft.facts.ranges, .names = names, .on_gpu = true, .by_bindings = schedule.form == Form::bound};
  if (schedule.long_sums) launch.body = sum_in_blocks(launch.body, sums);
  if (schedule.form == Form::rows) launch.body = sum_in_pairs(launch.body, sums);
  if (facts.approximate) launch.body = with_exact_means(launch.body);
  keep_bins_in_shared(draft);
  find_room(draft);
  // The host overlaps such launches, but their loads cannot be moved past stores: loops in order would lose more.
  launch.dependent = facts.target->dependent_launch && schedule.form != Form::bound &&
                     !any_loop(body, [](const For& loop) { return !is_parallel(loop); });
  if (launch.dependent) {
    launch.body.insert(launch.body.begin(), {effect("release_next_kernel"), effect("wait_for_previous_kernel")});
  } else if (facts.target->dependent_launch && !schedule.column_sums.empty()) {
    // The short launch that adds up the parts can get ready meanwhile.
    launch.body.insert(launch.body.begin(), effect("release_next_kernel"));
  }
  draft.host.push_back({std::move(launch)});
  return std::move(draft.host);
}

}  // namespace warploom
