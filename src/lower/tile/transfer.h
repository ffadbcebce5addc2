#pragma once

#include "ir/digits.h"
#include "lower/tile/passes.h"

namespace warploom {

/// Some axes, dealt to a team's threads: dimension `d` of the layout is `axes[d]`. The layout may overshoot an axis.
struct Spread {
  Layout layout;
  std::vector<std::string> axes;
};

/// The axes of a tile's element, as its threads hold them.
Spread spread_of(const TileLaunch& tiles, const Expr& element);
/// How a team shares out a copy between a shared tile and global memory: neighbouring lanes take neighbouring runs,
/// as wide as the global view allows.
Spread spread_for_memory(const TileLaunch& tiles, const Expr& shared, const View& global);

/// Which dimension of a spread moves in runs, and how long they are.
struct Run {
  std::size_t dimension = 0;
  std::int64_t width = 1;
};
/// The widest run that is contiguous in the spread's slots and on each side of the copy that is in memory.
Run widest_run(const TileLaunch& tiles, const Spread& spread, const Copy& copy);

/// A transfer of 8x8 matrices of 4-byte-per-lane rows, between registers and a shared tile.
struct MatrixTransfer {
  std::size_t row_dimension = 0;  ///< Of the spread: the one that is not contiguous in shared memory.
  std::int64_t count = 1;         ///< Matrices, and registers, an instruction.
  bool transposed = false;
};
std::optional<MatrixTransfer> matrix_transfer(const TileLaunch& tiles, const Spread& spread, const Copy& copy);
/// The coordinates of the row whose address this lane supplies, in the instruction that starts at `holder.slot`.
std::vector<Expr> matrix_row(const Spread& spread, const MatrixTransfer& transfer, const Holder& holder, int bytes);

Substitution axes_at(const Spread& spread, const std::vector<Expr>& coordinates);

}  // namespace warploom
