#pragma once

#include "schedule/tile/launch_builder.h"

namespace warploom {

/// A tiled contraction while it is being written.
struct TileBuilder : LaunchBuilder {
  const TileSchedule* schedule = nullptr;
  std::array<Expr, 2> axes;        ///< Along the atom's rows and columns.
  std::vector<Expr> accumulators;  ///< By product: an element at `axes`.
};

/// What multiplies the operands' shared tiles in each step of the main loop, and what goes around that loop.
struct Products {
  Block before;
  Block step;
  Block after;
};
Products build_products(TileBuilder& builder, const std::vector<Expr>& tiles, const Expr& depth_axis);

struct Epilogue {
  Block before;  ///< Loads that go ahead of the main loop.
  Block after;
};
/// `part` numbers the tile's share of the depth, and `tile` the tile among `tiles`.
Epilogue build_epilogue(TileBuilder& builder, const Expr& tile, const Expr& tiles, const Expr& part);

}  // namespace warploom
