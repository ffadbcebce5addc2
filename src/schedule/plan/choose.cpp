#include <algorithm>
#include <bit>

#include "common/facts.h"
#include "schedule/plan/explain.h"
#include "schedule/plan/model.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr int widest_tile = 256;
/// An axis that is only summed over takes no registers, so shared memory alone limits it.
constexpr int deepest_tile = 768;
constexpr int line_bytes = 128;

/// What the products do with one axis.
struct AxisUse {
  bool is_rows = false;
  bool is_columns = false;
  int bytes = 8;           ///< Of the narrowest operand that runs along it.
  int stored_bytes = 8;    ///< Likewise as that lies in memory.
  bool is_packed = false;  ///< It is a depth, several of whose terms share a stored element.
};

std::vector<AxisUse> uses_of_axes(const Tiling& tiling) {
  std::vector<AxisUse> uses(tiling.axes.size());
  for (const TiledProduct& product : tiling.products) {
    const Task& task = tiling.tasks[product.value];
    uses[task.rows].is_rows = uses[task.columns].is_columns = true;
    uses[product.depth].is_packed |= product.form.operands[0].raw && product.form.operands[0].packing > 1;
    const Expr& raw = product.form.operands[1].raw;
    for (const std::size_t axis : {task.columns, product.depth}) {
      uses[axis].bytes = std::min(uses[axis].bytes, bytes_of(product.form.type));
      uses[axis].stored_bytes = std::min(uses[axis].stored_bytes, bytes_of(raw ? raw->type : product.form.type));
    }
  }
  return uses;
}

/// Such a tile can be very wide, and may not fill an instruction that reads shared memory.
bool has_few_rows(const Tiling& tiling) {
  constexpr std::int64_t few = 32;
  return size_of(tiling.axes[main_rows(tiling)].dims) <= few;
}

/// A short axis may be covered by one tile or walked. Tries all of them covered, each alone walked, and all walked.
std::vector<Nesting> nestings_of(const Tiling& tiling, const std::vector<AxisUse>& uses, const Integers& values,
                                 const Settings& settings) {
  Bits parallel = 0;
  Bits short_axes = 0;
  for (std::size_t at = 0; at < tiling.axes.size(); ++at) {
    const PlanAxis& axis = tiling.axes[at];
    parallel |= axis.is_parallel ? bit(at) : 0;
    const int most = uses[at].is_rows                               ? widest_tile
                     : uses[at].is_columns && !has_few_rows(tiling) ? widest_tile
                                                                    : deepest_tile;
    const bool stays_on_grid = axis.is_parallel && uses[at].is_rows;
    if (settings.contains("batch") && mentions(axis.dims[0].extent, settings.at("batch"))) continue;
    short_axes |= axis.is_tiled && axis.dims.size() == 1 && axis.dims[0].size <= most && !stays_on_grid ? bit(at) : 0;
  }
  std::set<Bits> wholes = {0, short_axes};
  for (const std::size_t axis : members_of(short_axes)) wholes.insert(short_axes & ~bit(axis));
  std::vector<Nesting> nestings;
  const Bits all = bit(tiling.axes.size()) - 1;
  for (auto whole = wholes.rbegin(); whole != wholes.rend(); ++whole) {
    // A tile of its own lets a product run a step late, which may be worth fetching it twice.
    for (const bool may_lend : {true, false}) {
      auto nesting = nest_tasks(tiling, parallel & ~*whole, all & ~parallel & ~*whole, may_lend, values);
      if (!nesting || (shared_value(tiling) && !repeats_no_product(tiling, *nesting))) break;
      if (nestings.emplace_back(std::move(*nesting)).loans.empty()) break;
    }
  }
  return nestings;
}

/// Rounds a side up to whole instructions, and to whole lines of shared memory where that wastes little.
int padded(std::int64_t size, int unit, int bytes) {
  const std::int64_t least = round_up(size, std::max(unit, 32 / bytes));
  const std::int64_t lines = round_up(least, line_bytes / bytes);
  return static_cast<int>(lines * 7 <= least * 8 ? lines : least);
}

std::vector<int> tiles_along(const PlanAxis& axis, const AxisUse& use, bool is_whole, const Atom& family) {
  if (!axis.is_tiled) return {1};
  const std::int64_t size = size_of(axis.dims);
  const int unit = std::max({16, use.is_rows || !family.reads_shared ? family.m : 0});
  if (is_whole) return {padded(size, unit, use.bytes)};
  const int line = line_bytes / use.bytes;
  // A step of packed terms reads whole cache lines only if it is deeper.
  if (!use.is_rows && !use.is_columns && use.is_packed) return {line, 2 * line, 4 * line};
  if (!use.is_rows && !use.is_columns) return family.reads_shared ? std::vector{line} : std::vector{line / 2, line};
  std::vector<int> tiles;
  for (const int tile : {16, 32, 64, 128, 192, 256}) {
    if (tile % unit != 0 || (tile == 192 && !use.is_rows) || (tile == 16 && size > 64 && family.reads_shared)) continue;
    tiles.push_back(tile);
    if (tile >= size) break;
  }
  return tiles;
}

class Search {
 public:
  Search(const PlanProblem& problem, const std::vector<AxisUse>& uses, const Settings& settings)
      : problem_(problem),
        tiling_(*problem.tiling),
        uses_(uses),
        tile_(sides_setting(settings, "tile", 3, "128x128x64")),
        warps_(sides_setting(settings, "warps", 2, "8x1")),
        split_(integer_setting(settings, "split_k", 1, 256)),
        teams_(integer_setting(settings, "teams", 1, 2)),
        producer_(switch_setting(settings, "producer")),
        overlap_(switch_setting(settings, "overlap")),
        adds_in_order_(shared_value(tiling_) && switch_setting(settings, "deterministic").value_or(true)) {
    if (const auto cluster = settings.find("cluster"); cluster != settings.end())
      cluster_ = cluster->second == "2" || cluster->second == "2x1" ? 2 : 1;
  }

  struct Candidate {
    const Nesting* nesting = nullptr;
    PlanChoice choice;
  };
  std::vector<Candidate> found;

  void add_all(const Nesting& nesting, const Atom& family) {
    std::vector<std::vector<int>> options;
    for (std::size_t axis = 0; axis < tiling_.axes.size(); ++axis)
      options.push_back(tiles_along(tiling_.axes[axis], uses_[axis], !has(nesting.grid | nesting.loops, axis), family));
    // Few rows are bound by memory, which many small blocks keep busier than a few large ones.
    for (const std::size_t axis : members_of(has_few_rows(tiling_) ? nesting.loops : 0))
      std::erase_if(options[axis],
                    [&](int tile) { return tile * uses_[axis].stored_bytes > line_bytes && uses_[axis].is_columns; });
    if (overlap_ == true && !nesting.loans.empty()) return;
    const std::array<std::size_t, 3> named = named_axes(tiling_);
    for (std::size_t side = 0; side < tile_.size(); ++side) {
      const std::size_t axis = named.at(side);
      const bool is_whole = !has(nesting.grid | nesting.loops, axis);
      if (tile_[side] > (is_whole && side == 2 ? deepest_tile : widest_tile) ||
          (is_whole && tile_[side] < size_of(tiling_.axes[axis].dims)))
        return;
      options[axis] = {tile_[side]};
    }
    PlanChoice choice = {.family = &family, .tiles = std::vector<int>(options.size()), .adds_in_order = adds_in_order_};
    if (producer_.value_or(family.reads_shared) == family.reads_shared) add_tiles(nesting, options, 0, choice);
    // Few rows gain more from several blocks on a multiprocessor than from a producer.
    choice.bulk_fed = can_be_bulk_fed(family, *problem_.target) && producer_.value_or(!has_few_rows(tiling_));
    if (choice.bulk_fed) add_tiles(nesting, options, 0, choice);
  }

 private:
  void add_tiles(const Nesting& nesting, const std::vector<std::vector<int>>& options, std::size_t axis,
                 PlanChoice& choice) {
    if (axis < options.size()) {
      for (const int tile : options[axis]) {
        choice.tiles[axis] = tile;
        add_tiles(nesting, options, axis + 1, choice);
      }
      return;
    }
    const bool reads_shared = choice.family->reads_shared;
    for (const int warps : reads_shared      ? std::vector{4, 8, 12}
                           : choice.bulk_fed ? std::vector{4, 8}
                                             : std::vector{1, 2, 4, 8}) {
      for (int columns = 1; columns <= (reads_shared ? 1 : std::min(warps, 4)); columns *= 2) {
        for (int teams = 1; teams <= (reads_shared && warps == 4 && may_take_turns(nesting) ? 2 : 1); ++teams) {
          std::tie(choice.warps, choice.warp_columns, choice.teams) = std::tuple(warps, columns, teams);
          if (teams_.value_or(teams) == teams && complete(problem_, nesting, choice) && has_wanted_warps(choice))
            add_grids(nesting, choice);
        }
      }
    }
  }

  [[nodiscard]] bool has_wanted_warps(const PlanChoice& choice) const {
    const TileChoice& first = choice.products[0].tile;
    return warps_.empty() ||
           warps_ == std::vector{first.warps.at(first.swapped ? 1 : 0), first.warps.at(first.swapped ? 0 : 1)};
  }

  /// A team has the operands to itself from its first product to its last, so only plain loops leave it work to hide.
  [[nodiscard]] bool may_take_turns(const Nesting& nesting) const {
    const auto streams = [&](const PlanStep& step) {
      return step.kind != PlanStep::Kind::loop || is_plain_product_loop(tiling_, step);
    };
    const auto each_step = [](const StagedOperand& operand) { return operand.rate == StagedOperand::Rate::step; };
    return !tiling_.flow.rounds && !shared_value(tiling_) && !may_leak(tiling_) &&
           !has_scattered_work(tiling_, nesting) && std::ranges::all_of(nesting.steps, streams) &&
           std::ranges::all_of(nesting.staged, each_step);
  }

  /// A cluster's blocks must take the same steps.
  [[nodiscard]] bool may_cluster(const Nesting& nesting, const PlanChoice& choice) const {
    const std::size_t rows = main_rows(tiling_);
    bool is_even = choice.family->reads_shared && problem_.target->max_cluster > 1 && has(nesting.grid, rows) &&
                   !tiling_.flow.rounds && !shared_value(tiling_);
    visit(nesting.steps,
          [&](const PlanStep& step) { is_even = is_even && !has(axes_in(masks_of(step), tiling_), rows); });
    bool shares = false;
    for (const StagedOperand& operand : nesting.staged) {
      if (!is_shared_by_cluster(problem_, operand)) continue;
      const ProductChoice& product = choice.products[operand.product];
      const Fetch& fetch = product.fetches.at(operand.side);
      shares = true;
      is_even = is_even && !fetch.computed &&
                (fetch.depth_inner ? extent_along(product.tile, operand.side) : product.tile.k) % 16 == 0;
    }
    return is_even && shares;
  }

  void add_grids(const Nesting& nesting, PlanChoice choice) {
    choice.overlaps = choice.overlaps && overlap_.value_or(true);
    const PlanStep* loop = splittable_loop(tiling_, nesting);
    for (choice.cluster[0] = may_cluster(nesting, choice) ? 2 : 1; choice.cluster[0] > 0; --choice.cluster[0]) {
      const std::int64_t tiles = grid_tiles(problem_, nesting, choice);
      if (cluster_.value_or(choice.cluster[0]) != choice.cluster[0] || tiles * split_.value_or(1) >= small_limit)
        continue;
      std::set<std::int64_t> splits = {split_.value_or(1)};
      const int blocks = problem_.target->multiprocessors * choice.together;
      for (int waves = 1; waves <= 8 && loop != nullptr && !split_ && tiles < 4 * blocks; waves *= 2) {
        const auto most = static_cast<std::int64_t>(steps_of(problem_, *loop, choice) /
                                                    (is_plain_product_loop(tiling_, *loop) ? 4 : 1));
        splits.insert(std::clamp<std::int64_t>(waves * blocks / tiles, 1, std::clamp<std::int64_t>(most, 1, 64)));
      }
      for (const std::int64_t split : splits) {
        if (split > 1 && loop == nullptr) continue;
        choice.split = static_cast<int>(split);
        choice.microseconds = estimate_microseconds(problem_, nesting, choice);
        found.push_back({&nesting, choice});
      }
    }
  }

  const PlanProblem& problem_;
  const Tiling& tiling_;
  const std::vector<AxisUse>& uses_;
  std::vector<int> tile_;
  std::vector<int> warps_;
  std::optional<int> split_;
  std::optional<int> teams_;
  std::optional<int> cluster_;
  std::optional<bool> producer_;
  std::optional<bool> overlap_;
  bool adds_in_order_;
};

/// More batches leave a block further behind the one that it waits for, but their sums and operands must stay in cache.
int batches_together(const Tiling& tiling, std::size_t shared, const Target& target) {
  constexpr std::int64_t bytes_for_each_sum = 12;
  const Task& task = tiling.tasks[shared];
  const std::int64_t bytes =
      size_of(tiling.axes[task.rows].dims) * size_of(tiling.axes[task.columns].dims) * bytes_for_each_sum;
  return static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(target.cache_bytes / bytes, 8, 64))));
}

/// The candidates of the first strategy that has any, fastest first.
std::vector<Search::Candidate> rank_plans(const PlanProblem& problem, const std::vector<Nesting>& nestings,
                                          const std::vector<AxisUse>& uses, const Settings& settings) {
  Search search(problem, uses, settings);
  const Atom* last = nullptr;
  for (const Atom* family : problem.atoms[0]) {
    const bool is_new = last == nullptr || last->strategy != family->strategy;
    const bool may_be_slimmer = last != nullptr && last->reads_shared && has_few_rows(*problem.tiling);
    if (is_new && !search.found.empty() && !may_be_slimmer) break;
    if ((!is_new && family->reads_shared) || (settings.contains("mma") && settings.at("mma") != family->strategy))
      continue;
    last = family;
    const std::size_t before = search.found.size();
    for (const Nesting& nesting : nestings) {
      // Few rows leave room for whole axes, so a nesting that walks more of them has nothing to gain.
      if (has_few_rows(*problem.tiling) && search.found.size() > before &&
          nesting.loops != search.found.back().nesting->loops)
        break;
      search.add_all(nesting, *family);
    }
  }
  const auto lacks_producer = [](const Search::Candidate& own) { return !has_producer(own.choice); };
  if (switch_setting(settings, "persistent") == true && !std::ranges::all_of(search.found, lacks_producer))
    std::erase_if(search.found, lacks_producer);
  // With a softmax between few rows' products, an instruction of 64 rows does not keep up with memory, and nor does a
  // block of fewer than four warps.
  const auto lags = [](const Search::Candidate& own) {
    return own.choice.family->reads_shared || own.choice.warps < 4;
  };
  const auto is_online = [](const TileValue& value) { return value.online != Online::no; };
  if (has_few_rows(*problem.tiling) && std::ranges::any_of(problem.tiling->flow.values, is_online) &&
      !std::ranges::all_of(search.found, lags))
    std::erase_if(search.found, lags);
  std::ranges::stable_sort(search.found, {}, [](const Search::Candidate& own) { return own.choice.microseconds; });
  return std::move(search.found);
}

}  // namespace

std::optional<LaunchPlan> choose_plan(Graph graph, Tiling tiling, const Facts& facts, const Integers& values,
                                      const Settings& settings) {
  constexpr int trial_tile = 128;
  constexpr std::size_t most_tried = 8;
  constexpr std::size_t most_alternatives = 24;
  const std::vector<AxisUse> uses = uses_of_axes(tiling);
  const std::vector<Nesting> nestings = nestings_of(tiling, uses, values, settings);
  if (nestings.empty()) return std::nullopt;
  std::vector<Boxes> boxes;
  for (const PlanAxis& axis : tiling.axes)
    boxes.push_back(boxes_for(axis.dims, axis.is_tiled ? trial_tile : 1, trial_tile));
  PlanProblem problem = problem_of(tiling, boxes, facts, settings);
  problem.stages = integer_setting(settings, "stages", 2, 12);
  const std::vector<Search::Candidate> ranked = rank_plans(problem, nestings, uses, settings);
  for (std::size_t at = 0; at < std::min(ranked.size(), most_tried); ++at) {
    LaunchPlan plan = {.nesting = *ranked[at].nesting, .choice = ranked[at].choice, .values = values};
    for (std::size_t axis = 0; axis < tiling.axes.size(); ++axis)
      plan.boxes.push_back(boxes_along(problem, axis, plan.choice.tiles[axis]));
    // Tiles over several dimensions may be harder to move than the trial's were.
    if (std::ranges::any_of(plan.boxes, [](const Boxes& own) {
          return std::ranges::count(own, 1) + 1 < std::ssize(own) || (own.size() > 1 && own[0] == 1);
        })) {
      PlanProblem exact = problem_of(tiling, plan.boxes, facts, settings);
      std::tie(exact.stages, exact.boxes) = std::pair(problem.stages, problem.boxes);
      if (!complete(exact, plan.nesting, plan.choice)) continue;
      plan.choice.overlaps = ranked[at].choice.overlaps;
    }
    for (ProductChoice& product : plan.choice.products) {
      plan.atoms.push_back(std::make_shared<const Atom>(*product.tile.atom));
      product.tile.atom = plan.atoms.back().get();
    }
    plan.choice.family = plan.atoms[0].get();
    if (const auto shared = shared_value(tiling))
      plan.choice.batches_together = batches_together(tiling, *shared, *facts.target);
    const bool has_even_work = !has_scattered_work(tiling, plan.nesting) && !shared_value(tiling);
    plan.options = launch_options(*facts.target, settings, std::max(1, facts.target->band / plan.choice.cluster[0]),
                                  has_producer(plan.choice) && has_even_work, has_producer(plan.choice));
    for (std::size_t other = 0; other < ranked.size() && plan.alternatives.size() < most_alternatives; ++other) {
      Settings alternative = settings_for(tiling, ranked[other].choice);
      const auto has_same_tile = [&](const Settings& own) {
        return own.at("tile") == alternative.at("tile") && own.at("teams") == alternative.at("teams");
      };
      if (std::ranges::count(plan.alternatives, alternative) == 0 &&
          std::ranges::count_if(plan.alternatives, has_same_tile) < 2)
        plan.alternatives.push_back(std::move(alternative));
    }
    plan.graph = std::move(graph);
    plan.tiling = std::move(tiling);
    plan.decisions = explain(plan);
    plan.loops = place_loops(plan);
    return plan;
  }
  return std::nullopt;
}

}  // namespace warploom
