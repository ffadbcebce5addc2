#pragma once

#include "ir/stmt.h"

namespace warploom {

inline constexpr std::int64_t most_blocks_along_x = 1 << 21;
inline constexpr std::int64_t most_blocks_along_y = 65535;  ///< And along z.

/// How the threads of one launch are numbered.
struct Geometry {
  const Launch& launch;
  int lanes = 1;

  int threads() const { return launch.block[0] * launch.block[1] * launch.block[2]; }
  /// This thread's place along a level. Warps and lanes part `block.x`.
  Expr id(Level level) const;
  /// How many places there are, as the device sees it and as the host does.
  Expr count(Level level) const;
  Expr launched(Level level) const;
  /// This thread's number in its block, and its block's number in the grid.
  Expr thread() const;
  Expr block() const;
  /// The levels that have more than one place.
  std::vector<Level> levels() const;
};

}  // namespace warploom
