#pragma once

#include "schedule/tile/tile_schedule.h"

namespace warploom {

/// A launch of tile statements while it is being written.
struct LaunchBuilder {
  Facts facts;
  Names* names = nullptr;
  Block host;
  Launch launch;
  Frame frame;
};

/// Binds a value to a new variable at the end of `block`; a constant or a variable stands for itself.
Expr name_value(LaunchBuilder& builder, Block& block, const std::string& stem, const Expr& value);
/// A new axis of the launch. `name` must be free.
Expr add_axis(LaunchBuilder& builder, const std::string& name, std::int64_t extent);
/// Declares a tile over `axes` at the end of `block`, and returns its element at them.
Expr declare_tile(LaunchBuilder& builder, Block& block, const std::string& stem, Type type, Space space,
                  const std::vector<Expr>& axes);
/// Declares workspace on the host, which is dense unless it is given strides.
const Buffer& declare_workspace(LaunchBuilder& builder, const std::string& stem, Type type, std::vector<Expr> shape,
                                std::vector<Expr> strides = {});
/// Declares an arrival counter for each of `tiles`, and returns the address of `tile`'s.
Expr declare_counters(LaunchBuilder& builder, const Expr& tiles, const Expr& tile);
/// `for index in 0..count unrolled`; the body sees the index, or 0 if there is one trip.
Block repeat(LaunchBuilder& builder, const std::string& stem, std::int64_t count,
             const std::function<Block(const Expr&)>& body);

/// Appends the copies that take a register tile to memory. Unless that is direct, a ring of `slots` stages it.
void store_tile(LaunchBuilder& builder, Block& block, const Expr& tile, const View& target, StoreMode mode, int slots);

/// Has the host check that a count is positive and fits an `i32`.
void check_count(LaunchBuilder& builder, const Expr& count);
/// Such a count that the host works out, as an `i32`.
Expr host_count(LaunchBuilder& builder, const std::string& stem, const Expr& value);

/// How many tiles lie along each index of a group, and in all.
struct Counts {
  std::vector<Expr> each;
  Expr all = constant(Type::i64, 1);
};
Counts count_tiles(LaunchBuilder& builder, const Group& group, const Boxes& boxes, const std::string& stem);
/// The origin of tile number `id` along each index of the group.
std::vector<Expr> origins_of(LaunchBuilder& builder, Block& block, const Group& group, const Boxes& boxes,
                             const Counts& counts, Expr id);

}  // namespace warploom
