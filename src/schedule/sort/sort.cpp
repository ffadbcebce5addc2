#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "common/facts.h"
#include "schedule/explain_places.h"
#include "schedule/sort/sort_builder.h"

namespace warploom {
namespace {

/// Merging two lanes costs as much as taking a list of keys, so rows get more than a sector's lanes only to fill the
/// GPU.
void choose_selection(SortSchedule& schedule, std::int64_t rows, std::int64_t extent, std::int64_t places,
                      const Target& target) {
  constexpr int lanes_of_a_sector = 8;
  schedule.kept = static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(places, 2))));
  while (schedule.team < target.lanes && std::int64_t{schedule.team} * schedule.kept < extent &&
         (schedule.team < lanes_of_a_sector ||
          4 * rows * schedule.team < std::int64_t{target.multiprocessors} * target.resident_threads)) {
    schedule.team *= 2;
  }
}

}  // namespace

std::optional<SortNest> match_sort_nest(const Stmt& nest) {
  std::vector<const For*> maps;
  const Stmt* inner = &nest;
  for (const For* map = as<For>(*inner); map != nullptr && map->kind == LoopKind::map; map = as<For>(*inner)) {
    if (map->body.size() != 1 || map->level != Level::none) return std::nullopt;
    maps.push_back(map);
    inner = map->body.data();
  }
  const auto sort = match_sort(*inner);
  return sort ? std::optional(SortNest{maps, *sort}) : std::nullopt;
}

SortBuilder::SortBuilder(const Block& nest, const Facts& facts, Names& names) : draft(nest, options, facts, names) {
  const auto ranks = match_ranks(nest.front(), facts.ranges);
  if (ranks) ranking = ranks->reports;
  SortNest found = ranks ? SortNest{{}, ranks->sort} : match_sort_nest(nest.front()).value();
  Substitution counted;
  for (const For* map : found.maps) {
    maps_.push_back({map->index->name, trip_count(*map, facts.ranges)});
    counted[map->index->name] = map->begin + map->index * map->step;
  }
  sort = std::move(found.sort);
  for (Expr* expr : {&sort.key, &sort.target, &sort.value}) *expr = substitute(*expr, counted);
  key = key_bits(sort.key, facts.ranges);
  rows = size_of(maps_);
  extent = sort.extent;
}

Block SortBuilder::put(const Expr& place, const Expr& index) const {
  return guarded(less(place, sort.limit),
                 {assign(sort.target_at(place), substitute(sort.value, {{sort.index->name, index}}))});
}

void SortBuilder::add_launch(const std::string& name, const Expr& blocks, int threads, Block body, int resident) {
  Launch launch = {.name = name, .grid = {draft.on_host("blocks", blocks), 1, 1}, .block = {threads, 1, 1}};
  launch.resident = resident;
  launch.dependent = draft.target().dependent_launch;
  if (launch.dependent) launch.body = {effect("release_next_kernel"), effect("wait_for_previous_kernel")};
  append(launch.body, std::move(body));
  draft.host.push_back({std::move(launch)});
}

bool suits_selection(const KeyBits& key, std::int64_t extent, std::int64_t places) {
  constexpr std::int64_t most_kept = 16;
  constexpr std::int64_t longest_selection = 1024;
  return key.width <= 32 && places >= 1 && places <= most_kept && extent <= longest_selection;
}

std::optional<SortSchedule> choose_sort(const Block& nest, const Facts& facts, const Integers& values) {
  if (nest.size() != 1) return std::nullopt;
  const auto ranks = match_ranks(nest[0], facts.ranges);
  const auto found = ranks ? SortNest{{}, ranks->sort} : match_sort_nest(nest[0]);
  if (!found) return std::nullopt;
  Names names = names_around(nest, facts);
  const SortBuilder builder(nest, facts, names);
  const auto is_small = [&](const Expr& count) { return evaluate(count, values).value_or(small_limit) < small_limit; };
  const auto is_counted = [](const For* map) { return !bounds_load(*map); };
  if (!std::ranges::all_of(found->maps, is_counted) || !is_small(builder.rows) || !is_small(builder.extent) ||
      !evaluate(builder.sort.limit, values)) {
    return std::nullopt;
  }
  const std::int64_t extent = std::max<std::int64_t>(*evaluate(builder.extent, values), 1);
  SortSchedule schedule;
  std::string how = fmt::format("a radix sort of {} bits", builder.key.width);
  if (ranks) {
    how = "each key's rank among those equal to it, from the counts of tiles";
    schedule.looks_back = has_few_tiles(builder, values);
    schedule.scan = choose_scan_of_counts(builder, values);
  } else if (const std::int64_t places = range_of(builder.sort.limit, facts.ranges).high;
             suits_selection(builder.key, extent, places)) {
    choose_selection(schedule, *evaluate(builder.rows, values), extent, places, *facts.target);
    how = fmt::format("{} lanes keep the first {} keys in registers", schedule.team, schedule.kept);
  } else if (extent <= longest_block_sort) {
    schedule.network = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)));
    how = fmt::format("a bitonic sort of {} keys in shared memory", schedule.network);
  } else {
    schedule.scan = choose_scan_of_counts(builder, values);
  }
  for (const For* map : found->maps) schedule.loops.push_back(placed(*map, "grid", "a map of sorts"));
  schedule.loops.push_back(
      placed(found->sort.index->name, schedule.network + schedule.kept != 0 ? "block.x" : "grid, block.x", how));
  return schedule;
}

std::string details_of(const SortSchedule& schedule) {
  std::string details = fmt::format("{} {} {} {} {}", schedule.network, schedule.kept, schedule.team,
                                    schedule.looks_back, details_of(schedule.scan));
  for (const Decision& decision : schedule.scan.decisions) details += " " + decision.value;
  return details;
}

Block apply_sort(const Block& nest, const SortSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names) {
  SortBuilder builder(nest, facts, names);
  builder.rows = builder.draft.on_host("rows", builder.rows);
  builder.extent = builder.draft.on_host("keys", builder.extent);
  if (schedule.kept != 0) {
    build_selection(builder, schedule, name);
  } else if (schedule.network != 0) {
    build_network_sort(builder, schedule.network, name);
  } else {
    build_radix_sort(builder, schedule, name);
  }
  return std::move(builder.draft.host);
}

}  // namespace warploom
