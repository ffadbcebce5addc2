#pragma once

#include "schedule/tile/tile_schedule.h"

namespace warploom {

/// A tiled contraction while it is being written.
struct TileBuilder {
  const TileSchedule* schedule = nullptr;
  Facts facts;
  Names* names = nullptr;
  Block host;
  Launch launch;
  std::array<Expr, 2> axes;  ///< Along the atom's rows and columns.
  Frame frame;
  std::vector<Expr> accumulators;  ///< By product: an element at `axes`.
};

/// Binds a value to a new variable at the end of `block`; a constant or a variable stands for itself.
Expr name_value(TileBuilder& builder, Block& block, const std::string& stem, const Expr& value);
/// A new axis of the launch. `name` must be free.
Expr add_axis(TileBuilder& builder, const std::string& name, std::int64_t extent);
/// Declares a tile over `axes` at the end of `block`, and returns its element at them.
Expr declare_tile(TileBuilder& builder, Block& block, const std::string& stem, Type type, Space space,
                  const std::vector<Expr>& axes);
/// Declares dense workspace on the host.
const Buffer& declare_workspace(TileBuilder& builder, const std::string& stem, Type type, std::vector<Expr> shape);
/// `for index in 0..count unrolled`; the body sees the index, or 0 if there is one trip.
Block repeat(TileBuilder& builder, const std::string& stem, std::int64_t count,
             const std::function<Block(const Expr&)>& body);

/// Adds a launch that writes the operand to aligned workspace, and returns the element that then stands for it.
View repack(TileBuilder& builder, const Operand& operand, const Fetch& fetch);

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
