#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/facts.h"
#include "schedule/settings.h"
#include "schedule/sweep/sweep_model.h"
#include "schedule/tile/model.h"

namespace warploom {
namespace {

constexpr int widest_tile = 256;

/// The atom of the same kind for the second product.
const Atom* partner_of(const Atom& first, const SweepForm& form, int width, const Target& target) {
  const auto found = std::ranges::find_if(target.atoms, [&](const Atom& atom) {
    return atom.strategy == first.strategy && atom.operand == form.values.type && atom.m == first.m &&
           atom.n == (atom.reads_shared ? width : first.n);
  });
  return found == target.atoms.end() ? nullptr : &*found;
}

/// Rounds a side up to whole instructions, and to whole lines of shared memory where that wastes little.
int padded(std::int64_t size, int unit, Type type) {
  const std::int64_t lines = round_up(size, 128 / bytes_of(type));
  const std::int64_t least = round_up(size, std::max(unit, 32 / bytes_of(type)));
  return static_cast<int>(lines * 7 <= least * 8 ? lines : least);
}

/// Every tile that the atom and the settings allow, not yet checked.
std::vector<SweepChoice> tiles_for(const Atom& atom, const SweepForm& form, const Target& target,
                                   const Settings& settings) {
  SweepChoice choice = {.first = atom};
  if (form.sweep.width) {
    choice.width =
        padded(size_of(form.values.sides[1]), std::max(16, atom.reads_shared ? 0 : atom.m), form.values.type);
    const Atom* second = choice.width <= widest_tile ? partner_of(atom, form, choice.width, target) : nullptr;
    if (second == nullptr) return {};
    choice.second = *second;
  }
  const std::vector<int> fixed = sides_setting(settings, "tile", 3, "128x128x64");
  const std::vector<int> fixed_warps = sides_setting(settings, "warps", 2, "8x1");
  const int line = 128 / bytes_of(atom.operand);
  const int whole = padded(form.scores.depth[0].size, atom.k, atom.operand);
  const auto options = [&](std::size_t side, const std::vector<int>& free) {
    return fixed.empty() ? free : std::vector{fixed[side]};
  };
  std::vector<SweepChoice> choices;
  for (const int m : options(0, {16, 32, 64, 128, 192, 256})) {
    for (const int n : options(1, {16, 32, 64, 128, 256})) {
      for (const int k : options(2, whole <= line ? std::vector{whole} : std::vector{whole, line})) {
        for (const int warps : {1, 2, 4, 8, 12}) {
          const bool is_wanted = fixed_warps.empty() || fixed_warps == std::vector{warps, 1};
          if (!is_wanted || std::max(m, k) > widest_tile || (atom.reads_shared ? atom.n != n : warps > 8)) continue;
          std::tie(choice.m, choice.n, choice.k, choice.warps) = std::tuple(m, n, k, warps);
          choices.push_back(choice);
        }
      }
    }
  }
  return choices;
}

std::vector<SweepChoice> rank_sweeps(const SweepForm& form, const Target& target, const Settings& settings) {
  const auto stages = integer_setting(settings, "stages", 2, 12);
  const auto fixed_split = integer_setting(settings, "split_k", 1, 256);
  const std::int64_t rows = size_of(form.scores.batch) * size_of(form.scores.sides[0]);
  std::vector<SweepChoice> choices;
  for (const Atom& atom : target.atoms) {
    const bool is_wanted = !settings.contains("mma") || settings.at("mma") == atom.strategy;
    if (!is_wanted || atom.operand != form.scores.type || atom.opaque || atom.scalar || rows >= small_limit) continue;
    for (SweepChoice& choice : tiles_for(atom, form, target, settings)) {
      if (!complete(form, target, stages, choice)) continue;
      const std::int64_t tiles = size_of(form.scores.batch) * divide_up(size_of(form.scores.sides[0]), choice.m);
      const std::int64_t most = std::clamp<std::int64_t>(size_of(form.scores.sides[1]) / choice.n / 4, 1, 64);
      std::set<std::int64_t> splits = {1};
      for (const int waves : {1, 2, 3})
        splits.insert(std::clamp<std::int64_t>(waves * target.multiprocessors / tiles, 1, most));
      for (const std::int64_t split : fixed_split ? std::set<std::int64_t>{*fixed_split} : splits) {
        choice.split = static_cast<int>(split);
        choice.microseconds = estimate_microseconds(form, target, choice);
        choices.push_back(choice);
      }
    }
  }
  std::ranges::sort(choices, {}, &SweepChoice::microseconds);
  return choices;
}

/// How each operand of one of the two forms is read. Returns false if the atom cannot be fed.
bool choose_fetches(const TileProblem& problem, const Atom& atom, const std::array<Boxes, 2>& side_boxes,
                    std::vector<Fetch>& fetches) {
  const TileForm& form = *problem.form;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Operand& operand = form.operands[at];
    const Fetch fetch = fetch_for(problem, {.atom = &atom, .packs_awkward = true}, at);
    if (!fetch.depth_inner && side_boxes.at(operand.side)[0] * bytes_of(form.type) % 32 != 0) return false;
    if (fetch.packed && atom.reads_shared && packed_rank(form, operand) > 5) return false;
    fetches.push_back(fetch);
  }
  return true;
}

std::optional<SweepSchedule> schedule_for(const SweepForm& form, const SweepChoice& choice, const Facts& facts,
                                          const Settings& settings) {
  SweepSchedule schedule = {
      .form = form,
      .choice = choice,
      .row_boxes = boxes_for(form.scores.sides[0], choice.m, 1),
      .depth_boxes = Boxes(form.scores.depth.size(), 1),
      .dependent = switch_setting(settings, "dependent").value_or(true) && facts.target->dependent_launch};
  schedule.depth_boxes[0] = choice.k;
  const bool packs = settings.contains("pack") && settings.at("pack") == "all";
  const std::array<Boxes, 2> score_boxes = {schedule.row_boxes, Boxes{choice.n}};
  const TileProblem scores = {.target = facts.target,
                              .form = &form.scores,
                              .traits = traits_of(form.scores, score_boxes, schedule.depth_boxes, facts),
                              .always_packs = packs};
  if (!choose_fetches(scores, choice.first, score_boxes, schedule.score_fetches)) return std::nullopt;
  if (!form.sweep.width) return schedule;
  const std::array<Boxes, 2> value_boxes = {schedule.row_boxes, Boxes{choice.width}};
  const TileProblem values = {.target = facts.target,
                              .form = &form.values,
                              .traits = traits_of(form.values, value_boxes, {choice.n}, facts),
                              .always_packs = packs};
  if (!choose_fetches(values, choice.second, value_boxes, schedule.value_fetches)) return std::nullopt;
  schedule.bulk_stores =
      choice.first.reads_shared &&
      std::ranges::all_of(values.traits.results, [](const Traits& traits) { return traits.bulk && traits.inner == 1; });
  return schedule;
}

Settings settings_for(const SweepChoice& choice) {
  return {{"mma", choice.first.strategy},
          {"tile", fmt::format("{}x{}x{}", choice.m, choice.n, choice.k)},
          {"warps", fmt::format("{}x1", choice.warps)},
          {"split_k", std::to_string(choice.split)}};
}

std::vector<Decision> explain(const SweepSchedule& schedule) {
  const SweepChoice& choice = schedule.choice;
  const SweepForm& form = schedule.form;
  const Settings own = settings_for(choice);
  const auto follows = [](const RowFold& fold) { return fold.following != Following::none; };
  const bool is_masked = as_integer(support_of(form.sweep)) != 1;
  return {
      {"sweep", "on",
       fmt::format("{} reductions along {} share one pass, {} of them online, so the product never reaches memory{}",
                   form.sweep.folds.size(), form.sweep.column.name, std::ranges::count_if(form.sweep.folds, follows),
                   is_masked ? "; tiles that the mask removes are skipped" : "")},
      {"mma", own.at("mma"),
       fmt::format("{} x ({} x {} x {}) products of {}, by {}{}", size_of(form.scores.batch),
                   size_of(form.scores.sides[0]), size_of(form.scores.sides[1]), size_of(form.scores.depth),
                   name_of(form.scores.type), choice.first.name,
                   !form.sweep.width       ? ""
                   : choice.through_shared ? ", which feed " + choice.second.name + " through shared memory"
                                           : ", which feed " + choice.second.name + " from registers")},
      {"tile", own.at("tile"),
       fmt::format("the rows' operands {}; the cost model expects {:.1f} us",
                   choice.streams ? "are read with each step" : "stay on chip", choice.microseconds)},
      {"warps", own.at("warps"), fmt::format("each holds {} whole rows", choice.m / choice.warps)},
      {"split_k", own.at("split_k"),
       choice.split > 1 ? "too few rows fill the chip, so blocks share their columns" : "one block sweeps a row"},
      {"stages", std::to_string(choice.stages), "what shared memory holds"},
  };
}

}  // namespace

std::optional<SweepSchedule> choose_sweep(const Block& nests, const Facts& facts, const Integers& values,
                                          const Settings& settings) {
  const std::optional<bool> wanted = switch_setting(settings, "sweep");
  const std::optional<Sweep> sweep = wanted.value_or(true) ? match_sweep(nests, facts.buffers) : std::nullopt;
  const std::optional<SweepForm> form = sweep ? form_of(*sweep, facts, values) : std::nullopt;
  if (!form) return std::nullopt;
  const bool is_asked_for = wanted.has_value() || settings.contains("tile");
  // Separate kernels have a `split_k` too, so passing theirs back must not turn them into a sweep.
  Settings unsplit = settings;
  if (!is_asked_for && unsplit.erase("split_k") > 0 && !choose_sweep(nests, facts, values, unsplit))
    return std::nullopt;
  const std::vector<SweepChoice> choices = rank_sweeps(*form, *facts.target, settings);
  for (const SweepChoice& choice : choices) {
    // The estimate for separate kernels is a floor that they do not reach.
    const bool is_slow = choice.microseconds > 1.5 * microseconds_apart(*form, *facts.target, choice.first);
    if (is_slow && !is_asked_for) break;
    std::optional<SweepSchedule> schedule = schedule_for(*form, choice, facts, settings);
    if (!schedule) continue;
    schedule->values = values;
    schedule->decisions = explain(*schedule);
    constexpr std::size_t most_alternatives = 10;
    for (std::size_t at = 0; at < std::min(choices.size(), most_alternatives); ++at)
      schedule->alternatives.push_back(settings_for(choices[at]));
    return schedule;
  }
  return std::nullopt;
}

std::string details_of(const SweepSchedule& schedule) {
  const SweepChoice& choice = schedule.choice;
  std::string details =
      fmt::format("{} {} {} {} {} {} {} {}", choice.first.name, choice.second.name, choice.width, choice.streams,
                  choice.row_stages, schedule.row_boxes, schedule.bulk_stores, schedule.dependent);
  for (const FormIndex& index : schedule.form.scores.sides[0]) details += " " + index.name;
  for (const Fetch& fetch : schedule.score_fetches) details += details_of(fetch);
  for (const Fetch& fetch : schedule.value_fetches) details += details_of(fetch);
  return details;
}

}  // namespace warploom
