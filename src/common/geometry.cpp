#include "common/geometry.h"

#include <algorithm>

#include "common/loops.h"

namespace warploom {
namespace {

Expr index_along(const char* primitive, Level level, Level first) {
  return call(primitive, Type::i32, {}, {static_cast<int>(level) - static_cast<int>(first)});
}

}  // namespace

Expr Geometry::id(Level level) const {
  if (is_grid(level)) return index_along("block_index", level, Level::grid_x);
  if (level == Level::warp) return udiv(id(Level::block_x), lanes);
  if (level == Level::lane) return umod(id(Level::block_x), lanes);
  return index_along("thread_index", level, Level::block_x);
}

Expr Geometry::count(Level level) const {
  if (is_grid(level)) return index_along("block_count", level, Level::grid_x);
  if (level == Level::warp) return divide_up(launch.block[0], lanes);
  if (level == Level::lane) return std::min(launch.block[0], lanes);
  return launch.block.at(static_cast<std::size_t>(level) - static_cast<std::size_t>(Level::block_x));
}

Expr Geometry::thread() const {
  return (id(Level::block_z) * launch.block[1] + id(Level::block_y)) * launch.block[0] + id(Level::block_x);
}

Expr Geometry::launched(Level level) const { return is_grid(level) ? launch.grid.at(grid_axis(level)) : count(level); }

Expr Geometry::block() const {
  Expr number = constant(Type::i64, 0);
  for (const Level level : {Level::grid_z, Level::grid_y, Level::grid_x}) {
    number = number * count(level) + id(level);
  }
  return number;
}

std::vector<Level> Geometry::levels() const {
  std::vector<Level> wide = {Level::grid_x,  Level::grid_y,  Level::grid_z,
                             Level::block_x, Level::block_y, Level::block_z};
  std::erase_if(wide, [&](Level level) { return as_integer(launched(level)) == 1; });
  return wide;
}

}  // namespace warploom
