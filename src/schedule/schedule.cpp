#include "schedule/schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <variant>

#include "analysis/terms.h"
#include "common/facts.h"
#include "ir/print.h"
#include "ir/traverse.h"
#include "schedule/cpu/cpu.h"
#include "schedule/explain_places.h"
#include "schedule/nest/nest.h"
#include "schedule/patch/patch.h"
#include "schedule/plan/lone.h"
#include "schedule/pools.h"
#include "schedule/precision.h"
#include "schedule/regions.h"
#include "schedule/residues.h"
#include "schedule/restructure/restructure.h"
#include "schedule/settings.h"
#include "schedule/sort/sort.h"

namespace warploom {

struct Region {
  std::string name;
  SourceSpan span;
  Block nest;
  Facts facts;                       ///< As they stand at the region, inside the host's loops.
  std::vector<Decision> host_loops;  ///< Those loops, for `explain`.
  std::variant<NestSchedule, CpuSchedule, LaunchPlan, ScanSchedule, SortSchedule, PatchSchedule> choice;
  const char* why_no_sweep = nullptr;  ///< Set if a sweep could hold this region, but does not.
  bool is_spare = false;
};

namespace {

/// Nests are merged before launches have names, so a launch's own settings cannot part them again.
LaunchPlan choose_again(const LaunchPlan& plan, const std::string& launch, const Facts& facts, const Integers& values,
                        const Settings& settings) {
  const bool parts = switch_setting(settings, "sweep") == false;
  if (auto chosen = parts ? std::nullopt : choose_plan(plan.graph, plan.tiling, facts, values, settings))
    return std::move(*chosen);
  throw Error(
      fmt::format("the settings of {} cannot hold: they would part it into several launches, which takes "
                  "sweep=off without a launch's name",
                  launch));
}

Region choose_region(const Stmt& stmt, const Facts& facts, const Integers& values, const Settings& all_settings,
                     const std::vector<Decision>& host_loops, const Partition& partition) {
  const Launch& launch = *as<Launch>(stmt);
  const Settings settings = settings_for(launch.name, all_settings);
  Region region = {launch.name, stmt.span, launch.body, facts, host_loops, {}};
  if (!is_gpu(*facts.target)) {
    region.choice = choose_cpu(region.nest, facts, values, settings);
    return region;
  }
  if (const auto plan = partition.plans.find(launch.name); plan != partition.plans.end()) {
    region.choice = settings == unqualified(all_settings)
                        ? *plan->second
                        : choose_again(*plan->second, launch.name, facts, values, settings);
    return region;
  }
  if (auto sort = choose_sort(region.nest, facts, values)) {
    region.choice = std::move(*sort);
    return region;
  }
  if (auto scan = choose_scan(region.nest, facts, values, settings)) {
    region.choice = std::move(*scan);
    return region;
  }
  if (meet(effects_of(region.nest).writes, partition.declined)) {
    const bool is_set_off = switch_setting(settings, "sweep") == false;
    region.why_no_sweep = is_set_off ? "as set" : "one launch for this and its neighbours would be slower";
  }
  if (auto plan = region.nest.size() == 1 ? plan_lone_product(region.nest[0], facts, values, settings) : std::nullopt) {
    region.choice = std::move(*plan);
    return region;
  }
  if (auto patches = choose_patches(region.nest, facts, values, settings)) {
    region.choice = std::move(*patches);
    return region;
  }
  region.choice = choose_nest(region.nest, facts, values, settings);
  return region;
}

Block apply_region(const Region& region, const Target& target, Names& names) {
  Facts facts = region.facts;
  facts.target = &target;
  if (const auto* cpu = std::get_if<CpuSchedule>(&region.choice)) {
    return apply_cpu(region.nest, *cpu, facts, region.name, names);
  }
  if (const auto* plan = std::get_if<LaunchPlan>(&region.choice)) return apply_plan(*plan, facts, region.name, names);
  if (const auto* scan = std::get_if<ScanSchedule>(&region.choice))
    return apply_scan(region.nest, *scan, facts, region.name, names);
  if (const auto* sort = std::get_if<SortSchedule>(&region.choice))
    return apply_sort(region.nest, *sort, facts, region.name, names);
  if (const auto* patches = std::get_if<PatchSchedule>(&region.choice))
    return apply_patches(region.nest, *patches, facts, region.name, names);
  return apply_nest(region.nest, std::get<NestSchedule>(region.choice), facts, region.name, names);
}

std::vector<Decision> decisions_of(const Region& region) {
  std::vector<Decision> decisions = std::visit([](const auto& choice) { return decisions_of(choice); }, region.choice);
  if (region.why_no_sweep != nullptr) decisions.insert(decisions.begin(), {"sweep", "off", region.why_no_sweep});
  return decisions;
}

std::vector<Decision> loops_of(const Region& region) {
  if (const auto* cpu = std::get_if<CpuSchedule>(&region.choice)) return loops_of(*cpu);
  if (const auto* plan = std::get_if<LaunchPlan>(&region.choice)) return plan->loops;
  if (const auto* scan = std::get_if<ScanSchedule>(&region.choice)) return scan->loops;
  if (const auto* sort = std::get_if<SortSchedule>(&region.choice)) return sort->loops;
  if (const auto* patches = std::get_if<PatchSchedule>(&region.choice)) return patches->loops;
  return std::get<NestSchedule>(region.choice).loops;
}

std::vector<Settings> alternatives_of_same_kind(const Region& region) {
  if (const auto* plan = std::get_if<LaunchPlan>(&region.choice)) return plan->alternatives;
  if (const auto* scan = std::get_if<ScanSchedule>(&region.choice)) return alternatives_to(*scan);
  if (const auto* patches = std::get_if<PatchSchedule>(&region.choice)) return alternatives_to(*patches);
  const auto* nest = std::get_if<NestSchedule>(&region.choice);
  return nest != nullptr ? alternatives_to(*nest) : std::vector<Settings>();
}

std::vector<Settings> alternatives_to(const Region& region) {
  std::vector<Settings> alternatives = alternatives_of_same_kind(region);
  if (region.why_no_sweep == nullptr) return alternatives;
  // A tile alone would ask for a sweep.
  for (Settings& alternative : alternatives) alternative["sweep"] = "off";
  alternatives.insert(alternatives.begin(), Settings{{"sweep", "on"}});
  return alternatives;
}

/// Adds a change to the settings, for one launch if it has a name. What is already set stays.
Settings with_change(Settings settings, const std::string& launch, const Settings& change) {
  // Alone, `sweep` changes which launches there are.
  const bool is_for_all = launch.empty() || (change.size() == 1 && change.contains("sweep"));
  const Settings fixed = settings_for(launch, settings);
  for (const auto& [key, value] : change) {
    if (!fixed.contains(key)) settings[is_for_all ? key : fmt::format("{}.{}", launch, key)] = value;
  }
  return settings;
}

double expected_microseconds(const Region& region) {
  return std::visit(
      [](const auto& schedule) -> double {
        if constexpr (requires { schedule.choice.microseconds; }) return schedule.choice.microseconds;
        return 0;
      },
      region.choice);
}

/// Rules out the choices that add a row's terms in an order which depends on where the row is.
Settings for_any_batch(Settings settings, const Kernel& kernel, const Target& target) {
  if (std::ranges::count(kernel.sizes, settings.at("batch")) == 0) {
    throw Error(fmt::format("batch={} cannot hold: it must name a size that is not compiled in, and {} has {}",
                            settings.at("batch"), kernel.name, fmt::join(kernel.sizes, ", ")));
  }
  if (is_gpu(target)) settings.insert({{"stream_k", "off"}, {"classes", "off"}});
  return settings;
}

/// Walks the host's program, learning from it, and chooses for each launch.
void choose_regions(const Block& host, Facts facts, Integers values, const Settings& settings,
                    const std::vector<Decision>& host_loops, const Partition& partition, std::vector<Region>& regions) {
  for (const Stmt& stmt : host) {
    if (as<Launch>(stmt) != nullptr) {
      regions.push_back(choose_region(stmt, facts, values, settings, host_loops, partition));
      continue;
    }
    learn_from(stmt, facts, values);
    Facts inside = facts;
    std::vector<Decision> around = host_loops;
    if (const auto* loop = as<For>(stmt)) {
      inside.ranges[loop->index->name] = range_of(*loop, facts.ranges);
      around.push_back(placed(*loop, "host, in order", loop->reason));
    }
    if (const auto* branch = as<If>(stmt)) assume_of_sizes(branch->condition, inside);
    const auto holds = as<If>(stmt) != nullptr ? evaluate(as<If>(stmt)->condition, values) : std::nullopt;
    for (const Block* block : blocks_of(stmt)) {
      const bool is_first = block == blocks_of(stmt)[0];
      const std::size_t known = regions.size();
      choose_regions(*block, is_first ? inside : facts, values, settings, around, partition, regions);
      for (std::size_t added = known; holds == 1 && !is_first && added < regions.size(); ++added)
        regions[added].is_spare = true;
    }
  }
}

}  // namespace

Schedule choose_schedule(const Kernel& analysed, const Target& target, const Problem& problem, const Settings& given) {
  reject_unknown_settings(given);
  const std::string batch = given.contains("batch") ? given.at("batch") : "";
  const Settings settings = given.contains("batch") ? for_any_batch(given, analysed, target) : given;
  Integers values;
  const Settings common = unqualified(settings);
  Kernel stated = fuse_crops(state_facts(analysed, problem, values, batch));
  stated = choose_precision(split_residues(std::move(stated), target, values), settings);
  Schedule schedule = {.kernel = fuse_pools(std::move(stated), target, values, common)};
  schedule.kernel = restructure(std::move(schedule.kernel), target, values, common);
  const Facts facts = facts_of(schedule.kernel, target);
  Names names(schedule.kernel);
  Partition partition;
  schedule.host = cut_regions(schedule.kernel, facts, values, common, names, partition);
  std::vector<Region> regions;
  choose_regions(schedule.host, facts, values, settings, {}, partition, regions);
  if (common != settings) {
    std::vector<std::string> launches;
    std::ranges::transform(regions, std::back_inserter(launches), &Region::name);
    reject_unknown_launches(settings, launches);
  }
  for (Region& region : regions) schedule.regions.push_back(std::make_shared<Region>(std::move(region)));
  return schedule;
}

std::string schedule_key(const Schedule& schedule) {
  Kernel cut = schedule.kernel;
  cut.body = schedule.host;
  std::string key = print(cut);
  for (const auto& region : schedule.regions) {
    for (const Decision& decision : decisions_of(*region)) key += fmt::format("{}={} ", decision.key, decision.value);
    key += std::visit([](const auto& choice) { return details_of(choice); }, region->choice);
    key += '\n';
  }
  return key;
}

std::vector<RegionReport> report(const Schedule& schedule) {
  std::vector<RegionReport> reports;
  reports.reserve(schedule.regions.size());
  for (const auto& region : schedule.regions) {
    std::vector<Decision> loops = loops_of(*region);
    loops.insert(loops.begin(), region->host_loops.begin(), region->host_loops.end());
    const auto* plan = std::get_if<LaunchPlan>(&region->choice);
    reports.push_back({region->name, region->span, decisions_of(*region), std::move(loops),
                       plan != nullptr ? plan->estimator : Estimator(), region->nest, region->is_spare,
                       expected_microseconds(*region), plan != nullptr ? std::optional(work_of(*plan)) : std::nullopt});
  }
  return reports;
}

std::vector<Settings> tuning_candidates(const Kernel& analysed, const Target& target, const Problem& problem,
                                        const Settings& settings) {
  const Schedule chosen = choose_schedule(analysed, target, problem, settings);
  std::set<std::string> seen = {schedule_key(chosen)};
  std::vector<Settings> candidates;
  std::multimap<std::size_t, Settings> by_rank;
  for (const auto& region : chosen.regions) {
    if (region->is_spare) continue;
    std::size_t rank = 0;
    for (const Settings& change : alternatives_to(*region))
      by_rank.emplace(rank++, with_change(settings, chosen.regions.size() > 1 ? region->name : "", change));
  }
  for (const auto& [rank, candidate] : by_rank) {
    try {
      const Schedule other = choose_schedule(analysed, target, problem, candidate);
      if (seen.insert(schedule_key(other)).second) candidates.push_back(candidate);
    } catch (const Error&) {
      continue;  // It cannot hold for this problem.
    }
  }
  return candidates;
}

Kernel apply_schedule(const Schedule& schedule, const Target& target) {
  Kernel tiles = schedule.kernel;
  tiles.stage = Stage::tiles;
  tiles.target = target.name;
  tiles.body = schedule.host;
  Names names(tiles);
  auto next = schedule.regions.begin();
  tiles.body = rewrite(schedule.host, [&](Stmt stmt) -> Block {
    if (as<Launch>(stmt) == nullptr) return {std::move(stmt)};
    const Region& region = **next++;
    Block launches = apply_region(region, target, names);
    for (Stmt& launch : launches) launch.span = region.span;
    return launches;
  });
  return tiles;
}

}  // namespace warploom
