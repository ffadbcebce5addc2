#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace warploom {

/// Tiles to Threads. It makes no choices.
Kernel lower(const Kernel& tiles, const Target& target);

}  // namespace warploom
