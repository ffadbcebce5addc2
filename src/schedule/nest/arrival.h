#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// Readies a folded body to be split over blocks that never wait for each other: what it writes to memory before its
/// one shared loop moves after it. Empty if it has another form, or the order matters.
std::optional<Block> ready_to_split(const Block& folded, const Facts& facts);

/// Ends each reduction over a grid level with an `Arrival`: blocks publish their partials, and the last one combines
/// them in a fixed order and runs what follows. Under `reduce=global` they combine by atomics instead.
void finish_across_grid(Draft& draft);

}  // namespace warploom
