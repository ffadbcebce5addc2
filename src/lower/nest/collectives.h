#pragma once

#include "common/geometry.h"
#include "common/loops.h"
#include "ir/traverse.h"

namespace warploom {

/// Leaves every thread with the combination of `partials` over `level`: by shuffles across lanes, and through shared
/// memory across anything wider, `grid.x` standing for the blocks of a cluster. `per_lane` says that the lanes of a
/// warp hold different results; `repeated`, that these statements may run again.
Block combine_across(Level level, const std::vector<Partial>& partials, const Geometry& geometry, bool per_lane,
                     bool repeated, Names& names);

Block lower_arrival(const Arrival& arrival, const Geometry& geometry, Names& names);

}  // namespace warploom
