#pragma once

#include "lower/tile/passes.h"

namespace warploom {

bool is_register_tile(const TileLaunch& tiles, const Expr& node);

/// The subscript of an operand that runs along the depth. It is the last, unless that has the axis of `sums`.
std::size_t depth_position(const TileLaunch& tiles, const Expr& operand, const Expr& sums);

/// How many atoms one warp, or one group of them, issues along each axis of an `mma`.
struct MmaRepeats {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
};
MmaRepeats repeats_of(const TileLaunch& tiles, const Mma& mma);

/// The dimension of a shared tile that will be contiguous.
std::size_t inner_dimension(const TileLaunch& tiles, const std::string& tile);

/// Each `mma` fixes the layouts of its registers, and these spread through maps and copies.
void lay_out_registers(TileLaunch& tiles);
/// A shared tile is contiguous along the same axis as the global memory that it mirrors, and takes the first swizzle
/// that its instructions accept with the fewest bank conflicts.
void lay_out_shared(TileLaunch& tiles);

}  // namespace warploom
