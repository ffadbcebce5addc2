#pragma once

#include "schedule/sweep/masks.h"
#include "schedule/sweep/sweep_schedule.h"

namespace warploom {

/// A sweep while it is being written.
struct SweepBuilder : LaunchBuilder {
  const SweepSchedule* schedule = nullptr;
  Expr row;  ///< The axes.
  Expr column;
  Expr width;
  Extremes rows;             ///< Of the tile.
  std::vector<Expr> totals;  ///< By fold: an element of its vector or accumulator.
};

/// What stands for a part of a formula: a register tile, mostly.
using Held = std::vector<std::pair<Expr, Expr>>;
/// The expression in terms of tiles. A load that is not held is made only where `inside`, if that is present.
Expr in_tiles(const SweepBuilder& builder, const Expr& expr, const Held& held, const Expr& inside);

/// Declares a register tile over the rows and `axis`, in the order that the atoms' sums have.
Expr declare_scores(SweepBuilder& builder, Block& block, const std::string& stem, Type type, const Expr& axis);
/// `sums[row, x] += left[row, depth] * right[x, depth]`. `right` is shared, and `left` shared or in registers.
Block multiply(SweepBuilder& builder, const Atom& atom, const Expr& sums, const Expr& left, const Expr& right,
               bool left_is_held);

/// How far `value` falls short of a leader's `total`, as a weight.
Expr weight_of(const RowFold& leader, const Expr& value, const Expr& total);
/// What a sum shrinks by when its leader moves from `before` to `total`, which may both be infinite.
Expr decay_of(const RowFold& leader, const Expr& before, const Expr& total);
/// That the leader's `total` is still what it was at `before`, which NaN remains.
Expr has_stayed(const Expr& before, const Expr& total);

/// One step's work on a tile of scores.
struct FoldStep {
  Block before;             ///< Declarations, ahead of the loop.
  Block fold;               ///< Updates the vectors, and rescales the accumulators.
  std::vector<Expr> terms;  ///< By fold: the left operand of its product, if it is one.
};
/// `first` is the tile's first column.
FoldStep fold_scores(SweepBuilder& builder, const Held& scores, const Expr& first);

/// Merges the shares of a split sweep, and stores the results.
Block finish_sweep(SweepBuilder& builder, const Expr& tile, const Expr& tiles, const Expr& part);

}  // namespace warploom
