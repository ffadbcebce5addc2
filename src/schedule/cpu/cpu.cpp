#include "schedule/cpu/cpu.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#include "common/loops.h"
#include "schedule/cpu/read_ahead.h"
#include "schedule/settings.h"
#include "schedule/sums.h"
#include "schedule/temporaries.h"

namespace warploom {
namespace {

/// Bindings are for a GPU's levels. A CPU chooses its own.
Block prepared(const Block& nest, const Facts& facts) {
  return rewrite(with_bounded_temporaries(nest, facts.ranges), [](Stmt stmt) -> Block {
    if (auto* loop = as<For>(stmt)) {
      loop->level = Level::none;
      loop->width = 0;
    }
    // A loop with bounds from data runs inside the launch, and its temporaries with it.
    if (auto* decl = as<Decl>(stmt)) decl->buffer.space = Space::registers;
    return {std::move(stmt)};
  });
}

/// Loops in different places may share an index, which is then short only if all of them are.
Integers few_trips_in(const Block& nest, const Facts& facts, const Integers& values) {
  Integers most;
  visit(nest, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) return;
    std::int64_t& trips = most[loop->index->name];
    trips = std::max(trips, evaluate(trip_count(*loop, facts.ranges), values).value_or(Range::unbounded));
  });
  const auto only_maps = [&](const std::string& index) {
    return !any_loop(nest, [&](const For& loop) { return loop.index->name == index && loop.kind != LoopKind::map; });
  };
  std::erase_if(most, [&](const auto& entry) { return entry.second > terms_in_a_block || only_maps(entry.first); });
  for (auto& [index, trips] : most) trips = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(trips)));
  return most;
}

}  // namespace

CpuSchedule choose_cpu(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings) {
  const Block loops = prepared(nest, facts);
  const Costs costs{facts, values};
  const std::optional<int> stated = integer_setting(settings, "threads", 1, most_cpu_threads);
  const Team team{stated.value_or(facts.target->multiprocessors), stated.has_value()};
  CpuSchedule schedule{.threads = team.threads};
  if (loops.size() == 1) schedule.product = choose_packed_product(loops.front(), costs, team, settings);
  if (schedule.product) {
    schedule.threads = schedule.product->threads;
    schedule.layout = describe(*schedule.product);
    schedule.decisions = decisions_of(*schedule.product);
  } else {
    schedule.bands = plan_bands(loops, costs, team);
    schedule.few_trips = few_trips_in(loops, facts, values);
    schedule.layout = describe(schedule.bands);
    if (!uses_threads(schedule.bands)) schedule.threads = 1;
  }
  schedule.decisions.insert(schedule.decisions.begin(), {"threads", std::to_string(schedule.threads), schedule.layout});
  return schedule;
}

std::vector<Decision> loops_of(const CpuSchedule& schedule) {
  if (schedule.product) return loops_of(*schedule.product);
  std::vector<Decision> lines;
  for (const BandPlan& band : schedule.bands) lines.insert(lines.end(), band.loops.begin(), band.loops.end());
  return lines;
}

std::string details_of(const CpuSchedule& schedule) {
  return fmt::format("{} {} {}", schedule.layout, schedule.few_trips,
                     schedule.product ? schedule.product->atom->name : "");
}

Block apply_cpu(const Block& nest, const CpuSchedule& schedule, const Facts& facts, const std::string& name,
                Names& names) {
  const Block loops = prepared(nest, facts);
  Block host;
  Block body = schedule.product ? apply_packed_product(*schedule.product, facts, names, host)
                                : apply_bands(read_ahead_of_choices(loops, facts, names), schedule.bands,
                                              schedule.threads, facts, {facts.ranges, names, schedule.few_trips}, host);
  host.push_back({Launch{.name = name, .body = std::move(body)}});
  return host;
}

}  // namespace warploom
