#pragma once

#include "analysis/terms.h"
#include "schedule/tile/launch_builder.h"

namespace warploom {

/// A tiled contraction while it is being written.
struct TileBuilder : LaunchBuilder {
  const TileSchedule* schedule = nullptr;
  std::array<Expr, 2> axes;        ///< Along the atom's rows and columns.
  std::vector<Expr> accumulators;  ///< By product: an element at `axes`.
};

/// The steps of one tile that a block sums, and how its sum meets those of the other blocks.
struct Share {
  Expr first_step;
  Expr end_step;
  Expr count = 1;   ///< Of the tile's shares.
  Expr part = 0;    ///< This one's number among them.
  Expr first_slot;  ///< In workspace, where they lie one after another.
  Expr slots;
  Expr counter;
  Expr counters;
  Expr exists;  ///< Absent if every item has steps.
};

/// The items that blocks take, and what one of them stands for.
struct TileWork {
  Expr count;
  Expr blocks;
  Counts steps;
  Share share;
};
/// Appends to `block` what finds item `id`'s tile, and fills in the builder's frame and axes.
TileWork find_work(TileBuilder& builder, Block& block, const Expr& id);

/// One trip of the main loop.
struct DepthStep {
  Frame frame;
  Expr axis;
  std::vector<Expr> tiles;  ///< By operand: an element of its shared tile.
};

/// What multiplies the operands' shared tiles in each step of the main loop, and what goes around that loop.
struct Products {
  Block before;
  Block step;
  Block after;
};
Products build_products(TileBuilder& builder, const DepthStep& step);

/// The terms of a step that are in registers together.
struct Slice {
  Expr first;
  Expr axis;
  int extent = 0;
};
/// Fetches what a computed operand reads and that is the same for all of a step.
Held hold_for_step(TileBuilder& builder, const DepthStep& step, std::size_t at, Products& products);
/// Works out a slice of a computed operand from its shared tile. Terms past the end are zero.
Block compute_slice(TileBuilder& builder, const DepthStep& step, std::size_t at, Held held, const Slice& slice,
                    const Expr& into);
/// Fetches what a product's scale reads in this step, and returns its factors in terms of tiles.
Factors hold_scale(TileBuilder& builder, const DepthStep& step, const Expr& scale, Block& block);

/// After the main loop of a form that masks terms: a thread that holds NaN takes its sums again, without those terms.
Block recompute_spoilt_sums(TileBuilder& builder, const TileWork& work);

struct Epilogue {
  Block before;  ///< Loads that go ahead of the main loop.
  Block after;
};
Epilogue build_epilogue(TileBuilder& builder, const Share& share);

}  // namespace warploom
