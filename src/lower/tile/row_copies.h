#pragma once

#include "lower/tile/passes.h"

namespace warploom {

/// What fills one slot of a ring where the bulk engine cannot, or is slow.
struct RowCopy {
  Block declarations;
  Block lookups;  ///< Of gathered rows: reads their numbers.
  Block fetch;    ///< Asynchronous copies.
  Block shift;    ///< Once they have landed, moves misaligned rows into place.
};

/// The warps that fetch rows together, and those that shift them.
constexpr int copying_warps = 4;

/// A misaligned row is fetched in the aligned vectors that cover it. They are one more than the tile's row holds, so
/// the last goes to a buffer of its own.
RowCopy copy_rows(TileLaunch& tiles, Copy copy);

}  // namespace warploom
