#pragma once

#include "schedule/tile/tile_schedule.h"

namespace warploom {

/// Where each loop of a matrix product went on a GPU. `nest` is what the schedule was chosen for.
std::vector<Decision> loops_of(const TileSchedule& schedule, const Block& nest);

}  // namespace warploom
