#include <algorithm>
#include <cmath>

#include "schedule/plan/model.h"
#include "schedule/tile/factors.h"

namespace warploom {
namespace {

// In cycles of one multiprocessor.
constexpr double product_latency = 75;  // From a product's last instruction to the first use of its sums.
constexpr double load_latency = 300;
constexpr double barrier_latency = 150;
constexpr double tile_overhead = 1200;
constexpr double prefetched_tile_overhead = 400;
constexpr double merge_overhead = 2500;
constexpr double operations_per_cycle = 128;
constexpr double operations_per_row = 48;  // Of a reduction's step: the shuffles, and the weight of what came before.
constexpr double fetched_bytes_per_cycle = 56;
constexpr double shared_bytes_per_cycle = 128;
/// From asking for a tile to its arrival, which the other stages of a pipeline must cover.
constexpr double fetch_latency = 900;
constexpr double box_cycles = 100;          // For a producer to look a page up and ask for it.
constexpr double memory_latency = 1400;     // Likewise while memory is busy.
constexpr double instruction_latency = 32;  // Of a product that reads registers, until the next adds to its sums.
/// Large products are limited by power, of which each byte that enters shared memory takes a little.
constexpr double cycles_per_staged_byte = 0.004;
constexpr double launch_microseconds = 2;

/// What a block spends on one tile.
struct Spent {
  double matrix = 0;      ///< Cycles of the matrix units.
  double arithmetic = 0;  ///< Of the other units.
  double latency = 0;     ///< Cycles in which a warp only waits.
  double bytes = 0;       ///< From the cache.
  double staged = 0;      ///< Bytes into shared memory.
  double starved = 0;     ///< Cycles by which a short pipeline falls behind.
  double fetching = 0;    ///< Cycles that its fetches take, with as many under way as the pipeline has room for.
  double exposed = 0;     ///< The part of `arithmetic` that all warps reach at once, with no product to hide behind.
};

class TileCost {
 public:
  /// `warps` counts those of the other blocks on the multiprocessor too.
  TileCost(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice, double warps)
      : problem_(problem), tiling_(*problem.tiling), nesting_(nesting), choice_(choice), warps_(warps) {}

  Spent count() {
    const PlanStep* split = choice_.split > 1 ? splittable_loop(tiling_, nesting_) : nullptr;
    const bool has_loops = nesting_.loops != 0;
    for (const PlanStep& step : nesting_.steps) {
      const double before = spent_.arithmetic;
      if (&step == split) {
        add_all(tiling_, step, std::ceil(steps_of(problem_, step, choice_) / choice_.split));
        continue;
      }
      add(step, 1, false);
      if (has_loops && step.kind != PlanStep::Kind::loop && choice_.teams == 1)
        spent_.exposed += spent_.arithmetic - before;
    }
    return spent_;
  }

 private:
  void add_all(const Tiling& tiling, const PlanStep& loop, double trips) {
    const bool streams = is_plain_product_loop(tiling, loop);
    const double before = spent_.matrix;
    // Warps leave an inner loop of products together, so none has a product for the others to hide behind.
    const bool has_inner_loop = std::ranges::count(loop.body, PlanStep::Kind::loop, &PlanStep::kind) > 0;
    for (const PlanStep& step : loop.body) {
      const double arithmetic = spent_.arithmetic;
      add(step, trips, streams);
      if (has_inner_loop && step.kind != PlanStep::Kind::loop) spent_.exposed += (spent_.arithmetic - arithmetic) / 2;
    }
    if (!has_producer(choice_) && !has_inner_loop) spent_.fetching += trips * memory_latency / (choice_.stages - 1);
    // A slot is handed back a step after its product is issued.
    const double covered = (spent_.matrix - before) * std::max(choice_.stages - 2.0, 0.25);
    if (streams && has_producer(choice_))
      spent_.starved += std::max(0.0, trips * fetch_latency - covered) / choice_.stages;
  }

  [[nodiscard]] double elements_of(std::size_t rows, std::size_t columns) const {
    return choice_.tiles[rows] * (columns == no_axis ? 4.0 : choice_.tiles[columns]);
  }

  void add(const PlanStep& step, double trips, bool streams) {
    if (step.kind == PlanStep::Kind::loop) {
      add_all(tiling_, step, trips * steps_of(problem_, step, choice_));
      spent_.latency += trips * product_latency;
    } else if (step.kind == PlanStep::Kind::finish) {
      const Task& task = tiling_.tasks[step.item];
      add_arithmetic(problem_.epilogues[step.item], elements_of(task.rows, task.columns), trips);
    } else if (step.kind == PlanStep::Kind::fetch) {
      const StagedOperand& operand = nesting_.staged[step.item];
      const auto bytes = static_cast<double>(
          tile_bytes(problem_.products[operand.product], choice_.products[operand.product].tile, operand.side));
      spent_.bytes += trips * bytes / (is_shared_by_cluster(problem_, operand) ? choice_.cluster[0] : 1);
      spent_.staged += trips * bytes;
      if (!has_producer(choice_)) spent_.latency += trips * product_latency;
      const Traits& traits = problem_.products[operand.product].traits.operands[operand.side];
      if (has_producer(choice_) && traits.page > 0)
        spent_.fetching += trips * box_cycles * bytes / 128 / std::min(static_cast<double>(traits.page), bytes / 128);
    } else if (step.kind == PlanStep::Kind::update && is_kind(tiling_, step.item, TileValue::Kind::product)) {
      add_product(product_at(tiling_, step.item), trips, streams,
                  step.is_prepared && tiling_.flow.values[step.item].is_shared);
    } else if (step.kind == PlanStep::Kind::update || step.kind == PlanStep::Kind::store) {
      const Task& task = tiling_.tasks[step.item];
      add_arithmetic(problem_.efforts[step.item], elements_of(task.rows, task.columns), trips);
      spent_.arithmetic += trips * choice_.tiles[task.rows] * operations_per_row / operations_per_cycle;
      if (choice_.exchanges > 0) spent_.latency += trips * barrier_latency;
      if (step.kind != PlanStep::Kind::store) return;
      for (const Store& result : group_of(tiling_, step.item).form.results) {
        const double bytes = trips * elements_of(task.rows, task.columns) * bytes_of(result.target->type);
        spent_.bytes += bytes;
        spent_.arithmetic += bytes / fetched_bytes_per_cycle;
      }
    }
  }

  void add_arithmetic(const Effort& effort, double elements, double trips) {
    spent_.arithmetic += trips * elements * effort.operations / operations_per_cycle;
    const bool is_staged = !choice_.inputs.empty() && choice_.inputs.size() == problem_.inputs.size();
    const int bytes = is_staged ? 0 : effort.matrix_bytes;
    spent_.bytes += trips * elements * bytes;
    spent_.latency += effort.loads && !is_staged ? trips * load_latency : 0;
    // Threads read a matrix in short pieces, and wait for them.
    spent_.starved += trips * elements * bytes / fetched_bytes_per_cycle;
  }

  void add_product(std::size_t at, double trips, bool streams, bool has_operand) {
    const TiledProduct& product = tiling_.products[at];
    const auto& [tile, fetches] = choice_.products[at];
    const Atom& atom = *tile.atom;
    const double sums = 1.0 * tile.m * tile.n;
    const double ideal = sums * tile.k / atom.products_per_cycle;
    // Shared memory keeps up with wide tiles alone.
    const double operand_rows = 1.0 * tile.m * tile.warps[1] + 1.0 * tile.n * tile.warps[0];
    const bool reads_registers = fetches[0].held || fetches[0].computed;
    const double cycles =
        atom.reads_shared
            ? ideal * (std::max(1.0, reads_registers ? 0.75 + 32.0 / atom.n : 0.5 + 64.0 / atom.n) + 4.0 / atom.n)
            : std::max(ideal * std::max(1.0, 4 / warps_),
                       operand_rows * tile.k * bytes_of(atom.operand) / shared_bytes_per_cycle);
    spent_.matrix += trips * cycles;
    if (!atom.reads_shared && sums < 4.0 * choice_.warps * atom.m * atom.n)
      spent_.latency += trips * instruction_latency * tile.k / atom.k;
    spent_.latency += trips * (streams ? product_latency / 3 : product_latency);
    const bool rescales = tiling_.flow.values[product.value].online != Online::no;
    if (rescales || has_scale(product.form) || (atom.promote_every != 0 && streams))
      spent_.arithmetic += trips * sums / operations_per_cycle;
    if (const Expr& scale = product.form.products[0].scale) {
      // Each step waits for its sums, and only other warps fill that gap.
      spent_.starved += trips * 2 * product_latency * 4 / choice_.warps;
      // A scale that changes along a tile's row is applied to each sum apart.
      const std::int64_t period = period_along(scale, product.form.sides[1][0].name);
      if (period % (atom.reads_shared ? atom.n * tile.warps[1] : extent_along(tile, 1)) != 0)
        spent_.arithmetic += 3 * trips * sums / operations_per_cycle;
    }
    for (std::size_t side = 0; side < 2; ++side) {
      const double elements = 1.0 * extent_along(tile, side) * tile.k;
      if (fetches.at(side).computed)
        spent_.arithmetic +=
            trips * elements * problem_.products[at].traits.operands[side].operations / operations_per_cycle;
      if (!product.on_chip.at(side)) continue;
      if (!has_operand) add_arithmetic(problem_.efforts[product.value], elements, trips);
      spent_.latency += fetches.at(side).held ? 0 : trips * 2 * barrier_latency;
    }
  }

  const PlanProblem& problem_;
  const Tiling& tiling_;
  const Nesting& nesting_;
  const PlanChoice& choice_;
  double warps_;
  Spent spent_;
};

/// A cluster's blocks wait for each other, but plain loops of products gain more from the power that it saves.
double cost_of_cluster(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice) {
  bool streams = false;
  visit(nesting.steps,
        [&](const PlanStep& step) { streams = streams || is_plain_product_loop(*problem.tiling, step); });
  return choice.cluster[0] == 1 ? 1 : streams && choice.products.size() == 1 ? 0.985 : 1.005;
}

/// Beside a shared sum, the vendor's compiler spills a tile of more than 32 sums a thread. Beside an
/// epilogue that reads a matrix, it spills one of 192.
double cost_of_spills(const PlanProblem& problem, const PlanChoice& choice) {
  const TileChoice& first = choice.products[0].tile;
  const int sums = first.m * first.n / (choice.warps * problem.target->lanes);
  const TileForm& stored = problem.tiling->groups.back().form;
  const auto is_matrix = [&](const Expr& element) {
    return element->op == Op::load && mentions(element, stored.sides[0]) && mentions(element, stored.sides[1]);
  };
  const auto reads_matrix = [&](const Store& result) { return contains(result.value, is_matrix); };
  const bool is_crowded = sums >= 192 && std::ranges::any_of(stored.results, reads_matrix);
  return is_crowded || (shared_value(*problem.tiling) && sums > 32) ? 1.6 : 1;
}

/// The time that memory needs for the operands and results, and for any repacks before the launch.
std::pair<double, double> memory_microseconds(const PlanProblem& problem, const Nesting& nesting,
                                              const PlanChoice& choice) {
  double moved = 0;
  double repacks = 0;
  for (const auto& [product, side, rate] : nesting.staged) {
    const TileForm& form = problem.tiling->products[product].form;
    const double read = problem.products[product].traits.operands[side].bytes;
    moved += read;
    if (!choice.products[product].fetches.at(side).packed) continue;
    double packed = bytes_of(form.type) * static_cast<double>(size_of(form.sides.at(side))) *
                    static_cast<double>(size_of(form.depth));
    for (const FormIndex& index : form.batch)
      packed *= mentions(form.operands[side].factor, index.name) ? static_cast<double>(index.size) : 1;
    moved += packed - read;
    repacks += launch_microseconds + (read + packed) / problem.target->memory_bytes_per_us;
  }
  for (const TileProblem& group : problem.groups) {
    for (const Traits& result : group.traits.results) moved += result.bytes;
  }
  return {moved / problem.target->memory_bytes_per_us, repacks};
}

}  // namespace

PlannedWork work_of(const LaunchPlan& plan) {
  const Flow& flow = plan.tiling.flow;
  std::map<std::size_t, double> shares;
  PlannedWork work = {.type = plan.tiling.products[0].form.type, .is_guess = flow.rounds.has_value()};
  visit(plan.nesting.steps, [&](const PlanStep& loop) {
    work.is_guess = work.is_guess || (loop.support && has_load(masks_of(loop)));
    visit(loop.body, [&](const PlanStep& step) {
      if (step.kind != PlanStep::Kind::update) return;
      double& share = shares.try_emplace(step.item, 1).first->second;
      share = std::min(share, loop.share);
    });
  });
  for (const TiledProduct& product : plan.tiling.products) {
    const TileValue& value = flow.values[product.value];
    double terms = shares.contains(product.value) ? shares.at(product.value) : 1;
    for (const std::size_t dim : members_of((value.dims | value.over) & ~(flow.rounds ? bit(flow.rounds->dim) : 0)))
      terms *= static_cast<double>(flow.dims[dim].size);
    work.multiply_adds += terms;
  }
  return work;
}

std::int64_t grid_tiles(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice) {
  double tiles = 1;
  for (const std::size_t axis : members_of(nesting.grid)) {
    if (is_rounds(*problem.tiling, axis)) continue;
    std::int64_t count = tile_count(problem.tiling->axes[axis].dims, boxes_along(problem, axis, choice.tiles[axis]));
    if (const Flow& flow = problem.tiling->flow; flow.rounds && axis == main_rows(*problem.tiling))
      count = tiles_in_rounds(count, size_of(problem.tiling->axes[axis].dims), flow.dims[flow.rounds->dim].size);
    tiles *= static_cast<double>(round_up(count, axis == main_rows(*problem.tiling) ? choice.cluster[0] : 1));
  }
  return static_cast<std::int64_t>(std::min(tiles, 0x1p50));
}

double steps_of(const PlanProblem& problem, const PlanStep& loop, const PlanChoice& choice) {
  const int tile = choice.tiles[loop.item];
  const auto all =
      static_cast<double>(tile_count(problem.tiling->axes[loop.item].dims, boxes_along(problem, loop.item, tile)));
  // A mask's edge costs the steps that it cuts through.
  const double edge = std::max(1.0, 1.0 * choice.tiles[main_rows(*problem.tiling)] / tile) / 2;
  return loop.share < 1 ? std::min(all, loop.share * all + edge) : all;
}

double estimate_microseconds(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice) {
  const Target& target = *problem.target;
  const double work = static_cast<double>(grid_tiles(problem, nesting, choice)) * choice.split;
  // Blocks on one multiprocessor count as one, with all their warps and all their work.
  const double together = std::min<double>(choice.together, std::ceil(work / target.multiprocessors));
  const double warps = choice.warps * together;
  Spent spent = TileCost(problem, nesting, choice, warps).count();
  for (double* part : {&spent.matrix, &spent.arithmetic, &spent.exposed, &spent.bytes, &spent.staged})
    *part *= together;
  const double slots = target.multiprocessors * together;
  const double busy = std::min<double>(work, target.multiprocessors);
  const double feed =
      spent.bytes * std::max(1 / fetched_bytes_per_cycle, busy * target.cycles_per_us / target.cache_bytes_per_us);
  const double hidden = spent.arithmetic - spent.exposed;
  const auto [shorter, longer] = std::minmax(spent.matrix, hidden);
  // Warps that share a scheduler fill each other's gaps.
  const double sharing = std::max(1.0, warps * choice.teams / 4);
  const double alone = (longer + shorter * (choice.overlaps ? 0.5 : 1)) / sharing * std::max(1.0, 4 / warps) +
                       spent.latency / choice.teams;
  const bool is_prefetched = has_producer(choice) && (choice.tile_stages > 1 || nesting.loops != 0) &&
                             !has_scattered_work(*problem.tiling, nesting);
  const double shared = longer + 0.1 * shorter + spent.latency / 2 / choice.teams + spent.starved +
                        spent.staged * cycles_per_staged_byte * busy / target.multiprocessors;
  double tile = std::max({alone + spent.starved, shared, feed, spent.fetching}) + spent.exposed +
                (is_prefetched ? prefetched_tile_overhead / choice.teams : tile_overhead);
  bool is_uneven = false;
  bool follows_data = false;
  visit(nesting.steps, [&](const PlanStep& step) {
    is_uneven = is_uneven || step.share < 1;
    follows_data = follows_data || (step.support && has_load(masks_of(step)));
  });
  double part_bytes = 0;
  if (choice.split > 1) {
    double totals = 0;
    for (const std::size_t at : members_of(splittable_loop(*problem.tiling, nesting)->members & problem.tiling->live)) {
      const Task& task = problem.tiling->tasks[at];
      totals += static_cast<double>(
                    std::min<std::int64_t>(choice.tiles[task.rows], size_of(problem.tiling->axes[task.rows].dims))) *
                (task.columns != no_axis && has(task.axes, task.columns) ? choice.tiles[task.columns] : 1.0);
    }
    part_bytes = work * totals * sizeof(float);
    // Each part publishes its totals, and one in `split` merges them all.
    const double merges = std::ceil(work / choice.split / slots) / std::ceil(work / slots);
    tile += merge_overhead +
            (1 + merges * choice.split) * (std::max(100 + totals / 10, problem.products.size() > 1 ? load_latency : 0));
  }
  const double waves =
      is_uneven ? std::max({1.8, std::min(2.0, work / slots + 1), work / slots + 0.2}) : std::ceil(work / slots);
  auto [memory, repacks] = memory_microseconds(problem, nesting, choice);
  // Many rows of unknown lengths end unevenly, and memory idles while the longest do.
  constexpr double many_rows = 32;
  const bool converts = choice.products[0].fetches[1].computed;  // Then arithmetic is the limit as much as memory is.
  if (follows_data && work / choice.split >= many_rows)
    memory *= 1 + (converts ? 0.03 : 0.15) / std::max(1.0, work / slots);
  // With one warp for each scheduler, plain multiply-adds wait for every load from shared memory.
  const double stalls = choice.family->scalar && warps < 8 ? 2 : 1;
  const double compute = (waves * tile + tile_overhead) * stalls / target.cycles_per_us *
                         cost_of_cluster(problem, nesting, choice) * cost_of_spills(problem, choice);
  // Parts that take much of the cache go to memory and back.
  const double spilled = std::max(0.0, 2 * part_bytes - static_cast<double>(target.cache_bytes) / 8);
  // No fetch is left to hide the last merge.
  const double last_merge =
      choice.split > 1 && problem.products.size() > 1 ? choice.split * load_latency / target.cycles_per_us : 0;
  return launch_microseconds + repacks + spilled / target.memory_bytes_per_us + std::max(compute, memory + last_merge) +
         0.05 * std::min(compute, memory);
}

}  // namespace warploom
