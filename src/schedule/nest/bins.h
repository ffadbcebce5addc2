#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// The global vectors that the block only ever updates by one kind of atomic, with that kind.
std::map<std::string, Op> scattered_into(const Block& folded, const Facts& facts);

/// Gives each block its own copy of the schedule's `bins` in shared memory, where atomics meet far less often, and
/// adds that to the result at the block's end.
void keep_bins_in_shared(Draft& draft);

}  // namespace warploom
