#pragma once

#include "schedule/plan/tiling.h"

namespace warploom {

/// One thing that a block does.
struct PlanStep {
  enum class Kind : std::uint8_t {
    start,    ///< Sets a value to where it starts.
    fetch,    ///< Stages an operand in shared memory.
    prepare,  ///< Works out a product's first operand, ahead of the products that read it.
    update,   ///< Adds this tile's terms to a value, or works out a state's next value.
    finish,   ///< A value has had all its terms.
    store,
    loop,
  };
  Kind kind = Kind::start;
  std::size_t item = 0;                      ///< A task, a staged operand, or a loop's axis.
  std::array<std::size_t, 2> operands = {};  ///< Of a product's update: the staged ones, by side.
  bool is_prepared = false;  ///< Of a product's update: an earlier step has worked out its first operand.
  Bits consumes = 0;         ///< The values that no later step reads, so that this one may overwrite them.
  /// Of a loop. For a product's update, those of the products that take the same slices of their operands.
  std::vector<PlanStep> body;
  Bits members = 0;  ///< The tasks that a loop is for.
  Expr support;      ///< A condition on indices. A loop leaves out the steps in which it fails throughout.
  double share = 1;  ///< Of all points, those that meet it.
  /// If present, a launch ahead lists the steps in which this stored mask holds anywhere, and the loop takes only
  /// those.
  Expr listed;
};
/// All that decides which steps a loop takes; absent for any other step.
inline Expr masks_of(const PlanStep& step) { return step.listed ? both(step.support, step.listed) : step.support; }

/// An operand that passes through shared memory, and may serve several products.
struct StagedOperand {
  std::size_t product = 0;
  std::size_t side = 0;
  /// It is fetched for each step of a loop, for each of a block's tiles, or once.
  enum class Rate : std::uint8_t { step, tile, launch } rate = Rate::step;
};

/// An operand that reads the shared tile which was staged for another product, where that has other axes.
struct Loan {
  std::size_t product = 0;
  std::size_t side = 0;
  std::size_t staged = 0;
  bool is_crossed = false;  ///< Its side is the other's depth, and its depth the other's side.
};

/// The order of a block's work, given what each axis is.
struct Nesting {
  Bits grid = 0;               ///< Axes that blocks share out.
  Bits loops = 0;              ///< Axes that a block walks. One tile covers each of the others.
  std::vector<PlanStep> once;  ///< Before a block's first tile.
  std::vector<PlanStep> steps;
  std::vector<StagedOperand> staged;
  std::vector<Loan> loans;
};
/// Null if the operand has none.
const Loan* loan_to(const Nesting& nesting, std::size_t product, std::size_t side);

/// Computes each value in the outermost loop that it can, and lets reductions over one axis share a pass unless one
/// needs another's total. Empty if that would break an online form or a state, or let blocks race.
std::optional<Nesting> nest_tasks(const Tiling& tiling, Bits grid, Bits loops, bool may_lend, const Integers& values);

/// The values that the step and those inside it read or update.
Bits uses_of(const Tiling& tiling, const PlanStep& step);
/// Visits parents before children.
void visit(const std::vector<PlanStep>& steps, const std::function<void(const PlanStep&)>& visitor);
/// How many products the launch computes. One that several blocks each compute counts as very many.
std::size_t count_products(const Tiling& tiling, const Nesting& nesting);
inline bool repeats_no_product(const Tiling& tiling, const Nesting& nesting) {
  return count_products(tiling, nesting) == tiling.products.size();
}
/// Whether masks make a tile's work depend on both its row and its column, or on data along either. No fixed order
/// then shares it out evenly, so each tile gets a block of its own.
bool has_scattered_work(const Tiling& tiling, const Nesting& nesting);
/// The one outermost loop whose steps blocks may share, merging their totals after it; null if there is none.
const PlanStep* splittable_loop(const Tiling& tiling, const Nesting& nesting);
/// Whether the loop only streams operands through one product, or through several together.
bool is_plain_product_loop(const Tiling& tiling, const PlanStep& loop);
/// Where the loop's body has products that feed others, how many of its steps come before the last such product ends.
/// 0 unless the rest can run a step behind them.
std::size_t leading_steps(const Tiling& tiling, const PlanStep& loop);

}  // namespace warploom
