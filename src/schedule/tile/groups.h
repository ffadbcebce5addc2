#pragma once

#include "schedule/tile/form.h"

namespace warploom {

/// Joins neighbouring groups of a convolution that has only a few channels in each, into one whose weights are block
/// diagonal. The matrix units then multiply mostly zeros, but tiles are read and stored in whole cache lines.
///
///   before: g in 0..8, f in 0..4, c in 0..4;     x[p + r, 4 * g + c] * w[4 * g + f, r, c]
///   after:  g in 0..2, f in 0..16, c in 0..16;   x[p + r, 16 * g + c] * (w[16 * g + f, r, c % 4] if c // 4 == f // 4
///   else 0)
void widen_groups(TileForm& form, const Facts& facts);

}  // namespace warploom
