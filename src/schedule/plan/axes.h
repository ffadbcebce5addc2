#pragma once

#include "schedule/plan/tiling.h"

namespace warploom {

/// Sorts the dimensions into `tiling.axes`, so that each live product has one tiled axis for each factor and one for
/// its terms. Returns false if there is no such way.
bool find_axes(Tiling& tiling, const Facts& facts, const Integers& values);

/// Says for each task which axis of its tile is the rows. Returns false if two uses of a value disagree.
bool orient_tiles(Tiling& tiling, const Facts& facts);

}  // namespace warploom
