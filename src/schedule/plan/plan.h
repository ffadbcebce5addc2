#pragma once

#include <memory>

#include "schedule/plan/inputs.h"
#include "schedule/plan/nesting.h"
#include "schedule/planned_work.h"

namespace warploom {

struct ProductChoice {
  TileChoice tile;
  std::array<Fetch, 2> fetches;  ///< By side. An operand on chip that is not `held` passes through shared memory.
};

struct StoreChoice {
  int chunk = 0;  ///< Columns that are stored at a time.
  std::vector<StoreMode> modes;
  int slots = 1;  ///< Shared tiles that a shared sum's parts take in turn.
};

/// The choices that the cost model compares.
struct PlanChoice {
  const Atom* family = nullptr;  ///< Every product takes an atom of this one's strategy and shape.
  std::vector<int> tiles;        ///< By axis.
  bool bulk_fed = false;         ///< As in `TileChoice`.
  int warps = 1;
  int warp_columns = 1;  ///< Of those, at least so many lie side by side over a tile.
  int teams = 1;
  int resident = 1;  ///< Blocks on one multiprocessor.
  /// Blocks along the rows, and along the columns, that fetch their common operands once.
  std::array<int, 2> cluster = {1, 1};
  std::array<int, 2> spacing = {1, 1};  ///< How far apart a tile's rows are, and its columns.
  int split = 1;                        ///< Blocks that share the outermost loop's steps.
  bool stream_k = false;                ///< The last wave's steps of that loop are dealt evenly to all blocks.

  bool adds_in_order = false;  ///< Blocks add their parts of a shared sum in turn, for the same bits every run.

  // What follows from those.
  int batches_together = 1;  ///< If blocks add in turn: the batches whose blocks take turns to start.
  std::vector<ProductChoice> products;
  std::vector<StoreChoice> stores;  ///< By group of outputs.
  std::vector<StagedInput> inputs;
  std::vector<std::size_t> buffers;  ///< By staged operand: the one whose shared tile it uses.
  int stages = 0;                    ///< Slots for an operand that is fetched for each step.
  int tile_stages = 1;               ///< And for one that is fetched for each tile.
  int together = 1;       ///< Blocks that are sure to fit one multiprocessor, with no limit set on their registers.
  int exchanges = 0;      ///< Reductions that cross warps.
  bool overlaps = false;  ///< A loop's last products run a step late, beside the next step's arithmetic.
  bool rotates = false;   ///< A plain product's loop reads one slice into registers while it multiplies the one before.
  double microseconds = 0;
};

/// Every choice for one launch that computes a graph.
struct LaunchPlan {
  Graph graph;
  Tiling tiling;
  Nesting nesting;
  PlanChoice choice;
  std::vector<Boxes> boxes;  ///< By axis.
  LaunchOptions options;
  std::optional<RowClasses> classes;
  /// If present, this form's results, or the shares of its sums, go to workspace for a launch after this one.
  std::optional<TileForm> finished_apart;
  /// What the choice's atoms point to, since a plan may outlive its target.
  std::vector<std::shared_ptr<const Atom>> atoms;
  Integers values;  ///< For scheduling the launches that repack.
  std::vector<Decision> decisions;
  std::vector<Decision> loops;  ///< Where each loop went, for `explain`.
  std::vector<Settings> alternatives;
  Estimator estimator;  ///< Only for a lone product.
};

/// The fastest plan that the settings allow. Empty if the graph's tiles fit on chip in none.
std::optional<LaunchPlan> choose_plan(Graph graph, Tiling tiling, const Facts& facts, const Integers& values,
                                      const Settings& settings);

inline std::vector<Decision> decisions_of(const LaunchPlan& plan) { return plan.decisions; }
PlannedWork work_of(const LaunchPlan& plan);
/// What decides the code beyond the decisions and the facts.
std::string details_of(const LaunchPlan& plan);
/// Host statements: checks, workspace, the launches that repack, and a launch called `name`.
Block apply_plan(const LaunchPlan& plan, const Facts& facts, const std::string& name, Names& names);

inline bool has_producer(const PlanChoice& choice) { return has_producer(choice.products[0].tile); }
/// With two slots for an operand that passes through shared memory, a step needs only one barrier for it.
inline int operand_slots(const Tiling& tiling, std::size_t product) {
  return tiling.flow.values[tiling.products[product].value].is_shared ? 2 : 1;
}
/// Whether the product has a computed factor, and no step that overruns its depth. The launch then relies on that,
/// which spares each slice a branch.
inline bool has_whole_steps(const LaunchPlan& plan, std::size_t product) {
  const auto& [tile, fetches] = plan.choice.products[product];
  const TileForm& form = plan.tiling.products[product].form;
  const auto needs_test = [&](std::size_t side) {
    return fetches.at(side).computed && !only_converts(form.operands[side]);
  };
  return (needs_test(0) || needs_test(1)) && form.depth[0].size % tile.k == 0;
}
inline int cluster_size(const PlanChoice& choice) { return choice.cluster[0] * choice.cluster[1]; }
inline int blocks_in_wave(const Target& target, const PlanChoice& choice) {
  return multiprocessors_for(target, cluster_size(choice)) * choice.resident;
}
/// The axis that a cluster's blocks lie along.
inline std::size_t main_rows(const Tiling& tiling) { return main_task(tiling).rows; }

}  // namespace warploom
