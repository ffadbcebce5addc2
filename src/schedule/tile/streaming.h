#pragma once

#include "schedule/tile/model.h"

namespace warploom {

/// The large operands that no later step or wave reads again. Cached like the rest, they would push the results
/// out. None, if the results are too large to stay anyway.
AxisFlags read_once(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts);
/// How many steps of the `streamed` operands to ask into the cache while the kernel before ends.
int steps_to_prefetch(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts,
                      const AxisFlags& streamed);

}  // namespace warploom
