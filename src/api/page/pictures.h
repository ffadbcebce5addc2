#pragma once

#include "api/work.h"
#include "target/target.h"

namespace warploom {

/// For each launch of a Tiles kernel that multiplies matrices: its tile, the order of its tiles, and its atom's
/// fragments. They are read from the IR, so they show what will run. `values` binds the sizes and strides.
std::string tile_pictures(const Kernel& tiles, const Target& target, const Integers& values);

/// Empty if the work was not counted or the target has no rates.
std::string roofline_picture(const Kernel& tiles, const Target& target, const Work& work);

}  // namespace warploom
