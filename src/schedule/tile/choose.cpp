#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/facts.h"
#include "schedule/settings.h"
#include "schedule/tile/candidates.h"
#include "schedule/tile/detours.h"
#include "schedule/tile/row_classes.h"
#include "schedule/tile/step_cost.h"
#include "schedule/tile/streaming.h"

namespace warploom {
namespace {

constexpr std::array<std::string_view, 3> store_names = {"direct", "shared", "bulk"};

/// Many tiny products would leave nearly all of every tile empty.
bool is_too_small(const TileForm& form) {
  const std::int64_t area = size_of(form.sides[0]) * size_of(form.sides[1]);
  // So would a matrix of a few numbers that is applied to each pixel.
  constexpr std::int64_t few = 4;
  const bool mixes_channels = std::min(size_of(form.sides[0]), size_of(form.sides[1])) <= few && !form.has_windows &&
                              size_of(form.depth) <= few && area >= (1 << 16);
  if (!form.rounds && mixes_channels) return true;
  return !form.rounds && size_of(form.batch) > 64 && (area < 128 || size_of(form.depth) < 4);
}

/// A few filters over one or two channels fill so little of a tile that patches in registers may be faster.
bool is_slower_than_patches(const LoneProduct& lone, const TileForm& form, const Integers& values, double microseconds,
                            const Target& target) {
  constexpr std::int64_t most_terms = 32;
  constexpr std::int64_t most_filters = 16;
  constexpr double terms_per_cycle = 20;  // Of a multiprocessor, loads and stores included.
  std::int64_t depth = 1;
  for (const Index& index : lone.depth) depth *= std::min(estimate(index.extent, values), most_terms + 1);
  const auto [filters, pixels] = std::minmax({size_of(form.sides[0]), size_of(form.sides[1])});
  const double terms = real(size_of(form.batch)) * real(filters) * real(pixels) * real(depth);
  const double in_patches = terms / (terms_per_cycle * target.multiprocessors * target.cycles_per_us);
  return form.has_windows && pool_of(form) == 1 && depth <= most_terms && filters <= most_filters &&
         in_patches > 4 * target.costs.dependent_launch_us && 1.5 * in_patches < microseconds;
}

/// A loop nest reads long rows in order, which memory serves faster than it does tiles.
bool is_vector_by_long_rows(const TileForm& form, const Facts& facts) {
  const auto lies_along_depth = [&](const Operand& operand) {
    const Expr& element = operand.source.element;
    return element && contiguous_index(element, form, facts) == form.depth[0].name;
  };
  const auto [shorter, longer] = std::minmax({size_of(form.sides[0]), size_of(form.sides[1])});
  // Shorter rows will do where tiles would leave most multiprocessors idle.
  constexpr std::int64_t rows_of_a_tile = 64;
  const bool are_few = 2 * longer < rows_of_a_tile * facts.target->multiprocessors;
  const std::int64_t row_bytes = (are_few ? 4 * size_of(form.depth) : form.depth[0].size) * bytes_of(form.type);
  return !form.rounds && shorter == 1 && longer >= 4 * facts.target->multiprocessors && bytes_of(form.type) >= 2 &&
         row_bytes >= 8 << 10 && std::ranges::all_of(form.operands, lies_along_depth);
}

TileProblem problem_of(const TileForm& form, const Facts& facts, const Settings& settings) {
  TileProblem problem = {.target = facts.target, .form = &form, .stages = integer_setting(settings, "stages", 2, 12)};
  if (const auto word = word_setting(settings, "store", {store_names.begin(), store_names.end()})) {
    problem.store = static_cast<StoreMode>(std::ranges::find(store_names, *word) - store_names.begin());
  }
  if (reads_earlier_rounds(form)) problem.store = StoreMode::direct;
  problem.always_packs = settings.contains("pack") && settings.at("pack") == "all";
  problem.traits = orders_of(form, facts);
  const auto trial_boxes = [&](std::size_t side) {
    const std::int64_t pool = pool_of(form.sides.at(side));
    return boxes_along(problem, side, pool == 1 ? 128 : 32 * pool);
  };
  problem.traits = traits_of(form, {trial_boxes(0), trial_boxes(1)},
                             boxes_along(problem, depth_group, form.spreads_depth ? 64 : 128), facts);
  return problem;
}

/// The traits came from a trial tile. Says whether this tile's own views are as easy to move.
bool keeps_traits(const TileProblem& problem, const TileSchedule& schedule, const Facts& facts) {
  FormTraits own = traits_of(schedule.form, schedule.side_boxes, schedule.depth_boxes, facts);
  if (problem.classes) own = in_classes(own, schedule.form, *problem.classes);
  for (std::size_t at = 0; at < own.operands.size(); ++at) {
    const Fetch& fetch = schedule.fetches[at];
    const bool holds = fetch.engine == Engine::bulk
                           ? own.operands[at].bulk
                           : own.operands[at].run_bytes >= problem.traits.operands[at].run_bytes;
    if (has_producer(schedule.choice) && fetch.engine != Engine::bulk && !own.operands[at].in_rows) return false;
    if (!fetch.packed && !holds) return false;
  }
  for (std::size_t at = 0; at < own.results.size(); ++at) {
    if (schedule.stores[at] == StoreMode::bulk && !own.results[at].bulk) return false;
  }
  return true;
}

/// Fetches as much of the epilogue's operands ahead as the spare registers hold.
void choose_early_loads(const TileProblem& problem, TileSchedule& schedule, bool allowed) {
  const TileChoice& choice = schedule.choice;
  const std::array<int, 3>& bytes = problem.traits.epilogue_bytes;
  const int lanes = problem.target->lanes;
  const int vectors = bytes.at(side_of(choice, 0)) * choice.m / choice.warps[0] / 8 / 2 +
                      bytes.at(side_of(choice, 1)) * choice.n / choice.warps[1] / 16;
  const int matrices = bytes[2] * choice.m * choice.n / (choice.warps[0] * choice.warps[1] * lanes) / 4;
  const int spare = allowed && choice.split_k == 1 && !choice.stream_k && choice.atom->reads_shared
                        ? spare_registers(problem, choice)
                        : -1;
  schedule.options.vectors_early = vectors > 0 && vectors <= spare;
  schedule.options.matrices_early = matrices > 0 && vectors + matrices <= spare;
}

void choose_streaming(const TileProblem& problem, TileSchedule& schedule, const Settings& settings) {
  const TileChoice& choice = schedule.choice;
  const TileCounts counts = in_whole_clusters(counts_of(problem, choice), choice);
  const AxisFlags streamed = axes_setting(settings, "evict_first").value_or(read_once(problem, choice, counts));
  const bool may_prefetch = (streamed[0] || streamed[1]) && schedule.options.dependent;
  schedule.options.evicts_first = streamed;
  schedule.options.prefetch = integer_setting(settings, "prefetch", 0, 16)
                                  .value_or(may_prefetch ? steps_to_prefetch(problem, choice, counts, streamed) : 0);
  if (schedule.options.prefetch > 0 && !may_prefetch)
    throw Error(fmt::format("prefetch={} cannot hold: it needs dependent=on, and operands that evict_first names",
                            schedule.options.prefetch));
}

TileSchedule schedule_for(const TileProblem& problem, const TileChoice& choice, const Settings& settings) {
  const Target& target = *problem.target;
  TileSchedule schedule = {.form = *problem.form,
                           .choice = choice,
                           .depth_boxes = boxes_along(problem, depth_group, choice.k),
                           .classes = problem.classes};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    schedule.side_boxes.at(side_of(choice, axis)) =
        boxes_along(problem, side_of(choice, axis), axis == 0 ? choice.m : choice.n);
  }
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at)
    schedule.fetches.push_back(fetch_for(problem, choice, at));
  for (std::size_t at = 0; at < problem.form->results.size(); ++at)
    schedule.stores.push_back(store_for(problem, choice, at));
  const int band = choice.by_rows ? 1 : std::max(1, target.band / choice.cluster[0]);
  schedule.options = launch_options(target, settings, band, has_producer(choice), has_producer(choice));
  choose_streaming(problem, schedule, settings);
  schedule.rotated = !choice.atom->reads_shared && !has_scale(schedule.form) && choice.atom->promote_every == 0 &&
                     choice.k / depth_slice(problem, choice) % 2 == 0 &&
                     spare_registers(problem, choice) >= fragment_registers(problem, choice);
  choose_early_loads(problem, schedule, switch_setting(settings, "early").value_or(true));
  return schedule;
}

std::string describe_fetches(const TileSchedule& schedule) {
  constexpr std::array<std::string_view, 4> engines = {"through registers", "by asynchronous copies", "by bulk copies",
                                                       "by asynchronous copies, then realigned"};
  std::vector<std::string> parts;
  for (std::size_t at = 0; at < schedule.fetches.size(); ++at) {
    const Fetch& fetch = schedule.fetches[at];
    parts.push_back(fmt::format(
        "{} is {}read {}{}", schedule.form.operands[at].name, fetch.packed ? "repacked, then " : "",
        engines.at(static_cast<std::size_t>(fetch.engine)), fetch.computed ? ", then computed in registers" : ""));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::vector<Decision> explain(const TileProblem& problem, const TileSchedule& schedule) {
  const TileChoice& choice = schedule.choice;
  const TileForm& form = schedule.form;
  const Settings own = settings_for(choice);
  const auto word = [](bool on) { return on ? "on" : "off"; };
  const TileCounts counts = counts_of(problem, choice);
  const std::int64_t tiles =
      tiles_of(form, {round_up(counts.rows, choice.classes[0]), round_up(counts.columns, choice.classes[1])});
  const double waves = static_cast<double>(tiles * choice.split_k) / problem.target->multiprocessors;
  const auto decision = [&](const char* key, std::string reason) {
    return Decision{key, own.at(key), std::move(reason)};
  };
  return {
      decision("mma",
               fmt::format("{} x ({} x {} x {}) products of {}, by {}", size_of(form.batch), size_of(form.sides[0]),
                           size_of(form.sides[1]), size_of(form.depth), name_of(form.type), choice.atom->name)),
      decision("tile", fmt::format("{} tiles make {:.2f} waves on {} multiprocessors; the cost model expects {:.1f} us",
                                   tiles, waves, problem.target->multiprocessors, choice.microseconds)),
      decision("swap", fmt::format("the instruction's rows run along {}", form.sides.at(side_of(choice, 0))[0].name)),
      decision("warps", fmt::format("each holds {} x {} sums", choice.m / choice.warps[0], choice.n / choice.warps[1])),
      decision("producer",
               has_producer(choice) ? "a warp of its own fetches the operands" : "all warps fetch the operands"),
      decision("teams", choice.teams > 1 ? "they take tiles in turn, so an epilogue overlaps the next main loop"
                                         : "all warps work on one tile"),
      decision("resident", choice.resident > 1 ? "blocks that share a multiprocessor hide each other's waits"
                                               : "a block has its multiprocessor to itself"),
      decision("cluster", cluster_size(choice) > 1 ? "its blocks fetch the operands that they share once"
                                                   : "each block fetches its own operands"),
      decision("split_k", choice.split_k > 1 ? "too few tiles fill the chip, so blocks share a tile's terms"
                                             : "one block sums all of a tile's terms"),
      decision("stream_k",
               choice.stream_k ? "the last wave's steps are dealt evenly to all blocks" : "blocks take whole tiles"),
      decision("finish", !choice.finishes_apart ? "this launch stores the results"
                         : choice.split_k > 1   ? "a second launch adds the partial sums up on every multiprocessor"
                                                : "a second launch moves the results to where they lie"),
      {"stages", std::to_string(choice.stages),
       fmt::format("what shared memory holds with {} to a multiprocessor",
                   choice.resident == 1 ? "one block" : "two blocks")},
      {"pack", problem.always_packs ? "all" : own.at("pack"), describe_fetches(schedule)},
      decision("by_threads", "the operands that a producer's threads copy, since TMA cannot or is slow"),
      decision("classes", choice.in_classes ? "a tile's rows start alike, so TMA reads a misaligned operand"
                                            : "a tile's rows are neighbours"),
      {"evict_first", name_of_axes(schedule.options.evicts_first),
       "large operands that are read once leave the cache first, so that results stay in it"},
      {"prefetch", std::to_string(schedule.options.prefetch),
       "where memory is the limit, it starts on those while the kernel before ends"},
      {"store", std::string(store_names.at(static_cast<std::size_t>(schedule.stores[0]))),
       fmt::format("{} columns at a time", choice.chunk)},
      {"early", word(schedule.options.vectors_early || schedule.options.matrices_early),
       "the epilogue's operands are fetched before the main loop if there are any and registers allow"},
      {"band", std::to_string(schedule.options.band),
       "rows of tiles that are walked together, to share operands in cache"},
      {"groups", std::to_string(schedule.options.groups), "dies with a cache of their own"},
      {"persistent", word(schedule.options.persistent),
       "a block with a producer takes tile after tile, and its pipeline never drains"},
      {"dependent", word(schedule.options.dependent), "where the target allows, set-up overlaps the kernel before"},
  };
}

/// The next best by the model, with at most two of any one tile so that they differ.
std::vector<Settings> alternatives_among(const std::vector<TileChoice>& choices) {
  constexpr std::size_t most = 24;
  std::vector<Settings> alternatives;
  std::map<std::array<int, 3>, int> seen;
  for (const TileChoice& choice : choices) {
    if (alternatives.size() == most) break;
    if (++seen[{choice.m, choice.n,
                choice.teams + 2 * choice.stream_k + 4 * choice.finishes_apart + 8 * choice.in_classes +
                    16 * choice.bulk_fed}] <= 2)
      alternatives.push_back(settings_for(choice));
  }
  return alternatives;
}

Estimator estimator_for(const TileProblem& problem, const TileSchedule& schedule) {
  // It outlives both, so it holds what they point to.
  return [problem = problem, form = *problem.form, choice = schedule.choice,
          atom = schedule.atom](const Target& target) mutable {
    problem.target = &target;
    problem.form = &form;
    return estimate_microseconds(problem, choice, in_whole_clusters(counts_of(problem, choice), choice));
  };
}

/// The best schedule for the problem. Appends all choices to `ranked`.
std::optional<TileSchedule> best_for(const TileProblem& problem, const Facts& facts, const Settings& settings,
                                     std::vector<TileChoice>& ranked) {
  const std::vector<TileChoice> choices = rank_choices(problem, settings);
  ranked.insert(ranked.end(), choices.begin(), choices.end());
  for (const TileChoice& choice : choices) {
    TileSchedule schedule = schedule_for(problem, choice, settings);
    if (!keeps_traits(problem, schedule, facts)) continue;
    schedule.decisions = explain(problem, schedule);
    schedule.atom = std::make_shared<const Atom>(*choice.atom);
    schedule.choice.atom = schedule.atom.get();
    schedule.estimator = estimator_for(problem, schedule);
    return schedule;
  }
  return std::nullopt;
}

void keep_faster(std::optional<TileSchedule>& best, std::optional<TileSchedule> other) {
  if (other && (!best || other->choice.microseconds < best->choice.microseconds)) best = std::move(other);
}

/// Classes of rows save a repack, which matters for a large operand. Whoever fixes how it is fetched has ruled them
/// out.
std::optional<TileSchedule> best_with_or_without_classes(TileProblem problem, const Facts& facts,
                                                         const Settings& settings, std::vector<TileChoice>& ranked) {
  constexpr double least_bytes = 4 << 20;
  const auto wanted = switch_setting(settings, "classes");
  const bool is_open = !problem.always_packs && (!settings.contains("mma") || settings.at("mma") == "wgmma");
  const auto classes = is_open ? row_classes_for(*problem.form, problem.traits, facts) : std::nullopt;
  std::optional<TileSchedule> best;
  if (!classes || wanted != true) best = best_for(problem, facts, settings, ranked);
  if (!classes || !wanted.value_or(!settings.contains("pack") && !settings.contains("by_threads") &&
                                   problem.traits.operands[operand_in(*problem.form, *classes)].bytes >= least_bytes)) {
    return best;
  }
  problem.classes = classes;
  problem.traits = in_classes(problem.traits, *problem.form, *classes);
  try {
    keep_faster(best, best_for(problem, facts, settings, ranked));
  } catch (const Error&) {
    if (!best) throw;
  }
  return best;
}

/// Whether results that leave slowly might be better written to workspace first. A filter's gradient is too small for
/// that to matter, and rows of a few residues would be mostly padding there.
bool may_gain_from_packing(const TileSchedule& schedule) {
  const TileForm& form = schedule.form;
  const bool is_pointless = form.has_windows && (schedule.choice.split_k > 1 || form.sides[1][0].size < 8);
  return schedule.stores[0] == StoreMode::direct && !is_pointless;
}

/// The best schedule that leaves by this outlet.
std::optional<TileSchedule> choose_for(Outlet outlet, const TileForm& form, const Facts& outer, const Integers& values,
                                       const Settings& settings, std::vector<TileChoice>& ranked) {
  Names names{Kernel()};
  for (const auto& [name, buffer] : outer.buffers) names.fresh(name);
  LaunchBuilder trial = {.facts = outer, .names = &names};
  TileForm leaving = form;
  if (outlet != Outlet::results)
    leaving.results =
        results_in_workspace(trial, form, variable("a part", Type::i32), outlet == Outlet::shares ? 2 : 1);
  TileProblem problem = problem_of(leaving, trial.facts, settings);
  problem.outlet = outlet;
  measure_rows(problem.traits, leaving, trial.facts, values);
  std::optional<TileSchedule> best = best_with_or_without_classes(problem, trial.facts, settings, ranked);
  if (best) best->form = form;
  return best;
}

}  // namespace

std::optional<TileSchedule> choose_tiles(const LoneProduct& lone, const Facts& facts, const Integers& values,
                                         const Settings& settings) {
  if (settings.contains("mma") && settings.at("mma") == "none") return std::nullopt;
  const std::optional<TileForm> form = form_of(lone, facts, values);
  if (!form || (is_too_small(*form) && !settings.contains("mma"))) return std::nullopt;
  if (is_vector_by_long_rows(*form, facts) && !fixes_tiles(settings)) return std::nullopt;
  const auto finish = word_setting(settings, "finish", {"fused", "apart"});
  std::vector<TileChoice> ranked;
  std::optional<TileSchedule> best;
  if (finish != "apart") best = choose_for(Outlet::results, *form, facts, values, settings, ranked);
  for (const Outlet outlet : {Outlet::shares, Outlet::packed_results}) {
    const bool may_help = best && (outlet == Outlet::shares ? best->choice.split_k > 1 || best->choice.stream_k
                                                            : may_gain_from_packing(*best));
    if (!may_finish_apart(*form, 1) || !(finish ? finish == "apart" : may_help)) continue;
    try {
      keep_faster(best, choose_for(outlet, *form, facts, values, settings, ranked));
    } catch (const Error&) {
      if (!best && outlet == Outlet::packed_results) throw;
    }
  }
  if (!best && finish == "apart") throw Error("finish=apart cannot hold: these results cannot go through workspace");
  if (!best ||
      (!fixes_tiles(settings) && is_slower_than_patches(lone, *form, values, best->choice.microseconds, *facts.target)))
    return std::nullopt;
  std::ranges::sort(ranked, {}, &TileChoice::microseconds);
  best->values = values;
  best->alternatives = alternatives_among(ranked);
  return best;
}

}  // namespace warploom
