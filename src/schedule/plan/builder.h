#pragma once

#include "schedule/plan/masks.h"
#include "schedule/plan/plan.h"
#include "schedule/tile/builder.h"

namespace warploom {

/// A plan while it is being written as tile statements.
struct PlanBuilder : TileBuilder {
  const LaunchPlan* plan = nullptr;
  std::vector<Expr> tile_axes;  ///< By axis; absent for one that is not tiled.
  Held held;                    ///< The tile that holds each value, weight and state now.
  Held uniforms;                ///< The lets that hold bounds from data.
  Block shared;                 ///< The declarations of shared tiles.
  Block operands;               ///< And of operands in registers, which a product may still read after its loop.
  std::vector<Expr> staged;     ///< By staged operand: an element of its shared tile.
  std::vector<View> sources;    ///< And where it is read from, after any repacking.
  Expr leak;                    ///< If the plan may leak: a scalar that is NaN if this thread has met one.
};

/// Where the parts of a step go. They are all one block unless a loop runs its last products a step late.
struct Sections {
  Block* ahead = nullptr;      ///< Before the loop.
  Block* behind = nullptr;     ///< After it.
  Block* compute = nullptr;    ///< Work that touches nothing that a late product uses.
  Block* hand_over = nullptr;  ///< What writes a late product's operand and sums.
  Block* multiply = nullptr;
};

/// The tile that an expression is evaluated over, or a chunk of its columns.
struct TileSite {
  std::size_t rows = no_axis;
  std::size_t columns = no_axis;
  Expr chunk_axis;
  Expr column;  ///< Within the tile, in terms of `chunk_axis`.
};
inline TileSite site_of(const Task& task) { return {task.rows, task.columns}; }

// elementwise.cpp

/// Places an axis in the builder's frame.
void place_axis(PlanBuilder& builder, std::size_t axis, const std::vector<Expr>& origins, bool may_overrun = false);
Extremes extremes_of(const PlanBuilder& builder);
/// The condition, with its bounds from data read once, into lets at the end of `block`.
Expr with_uniform_lets(PlanBuilder& builder, const Expr& condition, Block& block);
/// Declares a register tile, with its axes in the order that the atoms' sums have.
Expr declare_registers(PlanBuilder& builder, Block& block, const std::string& stem, Type type, const TileSite& site);
/// An expression of the dimensions as one of the site's axes, given that its loads need no guard.
Expr at_site(const PlanBuilder& builder, const Expr& expr, const TileSite& site, const Held& more = {});
/// `term` where the axis has not ended, and `otherwise` beyond.
Expr within_axis(const PlanBuilder& builder, std::size_t axis, const Expr& term, const Expr& otherwise);
/// Evaluates the expressions over the site, and has `use` say what becomes of their values. If they have masks on
/// indices, that is done twice: for tiles within all of those, and for tiles on an edge.
void evaluate_tiles(PlanBuilder& builder, Block& block, const std::vector<Expr>& exprs, const TileSite& site,
                    const std::function<void(Block&, const std::vector<Expr>&)>& use);
/// If the condition compares a dimension with what is the same along a row: a vector that holds that.
Expr hold_place(PlanBuilder& builder, Block& block, const Expr& condition, const TileSite& site);
/// `map target = expr`, which is left out where the two are the same.
void assign_tile(PlanBuilder& builder, Block& block, const Expr& target, const Expr& expr, const TileSite& site);
/// The statements that zero a shared tile where its mask fails.
Block mask_shared_tile(PlanBuilder& builder, const Expr& tile, const Expr& mask);
const Expr& tile_of(const PlanBuilder& builder, const Expr& stand_in);

// reductions.cpp

void start_value(PlanBuilder& builder, Block& block, const PlanStep& step);
void update_reduction(PlanBuilder& builder, Block& block, const PlanStep& step);
/// What an online sum shrinks by in this step; absent if it takes one step only.
Expr decay_for(const PlanBuilder& builder, std::size_t value);
/// The term without the masks that its weight has already.
Expr without_masks_of_weight(const PlanBuilder& builder, const TileValue& value, std::size_t axis, const Expr& term);
/// Publishes this block's totals of the loop's values. The last block to arrive merges them all, and runs `rest`.
Block merge_parts(PlanBuilder& builder, const PlanStep& loop, const Expr& tile, const Expr& tiles, const Expr& part,
                  Block rest);

// products.cpp

/// Finds where each staged operand is read from, and adds a launch for each that must be repacked first.
void repack_operands(PlanBuilder& builder);
/// Declares their shared tiles.
void declare_staged(PlanBuilder& builder);
Stmt fetch_operand(PlanBuilder& builder, std::size_t staged);
/// `streams` says that the step is all that its loop does.
void update_product(PlanBuilder& builder, const Sections& sections, const PlanStep& step, bool streams);
/// Replaces a finished product by its epilogue.
Block apply_epilogue(PlanBuilder& builder, std::size_t value);

// outputs.cpp

Block store_outputs(PlanBuilder& builder, std::size_t task);
/// Computes and stores all of the tile's outputs by plain loops. Each of so many groups of threads takes its own rows.
Block recompute_outputs(PlanBuilder& builder, int groups);

// grid.cpp

/// One of the items that blocks take.
struct GridItem {
  Expr count;
  Expr tiles;
  Expr tile;
  Expr part;  ///< Of a split loop.
};
/// Appends to `block` what finds item `id`'s tile, and places the axes that are on the grid.
GridItem find_item(PlanBuilder& builder, Block& block, const Expr& id);

}  // namespace warploom
