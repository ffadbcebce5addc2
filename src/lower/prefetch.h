#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace warploom {

/// Without asynchronous copies, tiles are fetched ahead by ordinary loads. This removes what would make the hardware
/// wait for those loads early: a branch around each one, and a barrier that also orders global memory.
///
///   before: if c { @copy_bytes<16>(&next[0], &x[i]) } else { @zero_bytes<16>(&next[0]) }; @sync_block()
///   after:  @copy_or_zero<16>(&next[0], &x[i], c); @sync_shared()
Kernel keep_loads_in_flight(const Kernel& kernel, const Target& target);

}  // namespace warploom
