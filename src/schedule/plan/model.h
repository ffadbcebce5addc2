#pragma once

#include "schedule/plan/plan.h"

namespace warploom {

/// What a task does for each element of its tile.
struct Effort {
  double operations = 0;
  int matrix_bytes = 0;  ///< Loaded for each element, such as a bias or a mask.
  bool loads = false;
};

/// One tiling on one target, with what is the same for every choice worked out once.
struct PlanProblem {
  const Target* target = nullptr;
  const Tiling* tiling = nullptr;
  std::vector<TileProblem> products;
  std::vector<TileProblem> groups;
  std::vector<Effort> efforts;                    ///< By task. For a product, that of its operands on chip.
  std::vector<Effort> epilogues;                  ///< By value.
  std::vector<std::vector<const Atom*>> atoms;    ///< By product: those of its type.
  std::vector<std::array<Bits, 2>> operand_axes;  ///< By product and side: the axes that move the operand.
  std::vector<StagedInput> inputs;                ///< That could be staged.
  std::optional<int> stages;
  mutable std::map<std::pair<std::size_t, int>, Boxes> boxes;
};
/// `boxes` are those of the tiles that the operands' traits are drawn from, by axis.
PlanProblem problem_of(const Tiling& tiling, const std::vector<Boxes>& boxes, const Facts& facts,
                       const Settings& settings);

const Boxes& boxes_along(const PlanProblem& problem, std::size_t axis, int tile);
/// Whether the blocks of a cluster want the same tile of the operand.
bool is_shared_by_cluster(const PlanProblem& problem, const StagedOperand& operand);

/// Fills in what follows from the atoms, the tiles and the warps. Returns false if they do not fit on chip.
bool complete(const PlanProblem& problem, const Nesting& nesting, PlanChoice& choice);

/// The tiles that blocks share out, before any split.
std::int64_t grid_tiles(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice);
/// The steps that a loop takes for an average tile.
double steps_of(const PlanProblem& problem, const PlanStep& loop, const PlanChoice& choice);
/// From the waves of tiles, and the rate of each unit that their steps need.
double estimate_microseconds(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice);

}  // namespace warploom
