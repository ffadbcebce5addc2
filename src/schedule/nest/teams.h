#pragma once

#include "schedule/nest/strips.h"

namespace warploom {

/// Binds `body` to each thread of a team along `level`, in the way that makes a reduction combine by the schedule's
/// mechanism. `body` is told the thread's place in the team.
Stmt over_team(Level level, LoopKind kind, Draft& draft, const std::function<Block(const Expr& member)>& body);

/// Binds `body` to each thread that shares the loop: its block's place among the point's blocks, and its own in the
/// team.
Stmt over_sharers(const For& loop, Draft& draft,
                  const std::function<Block(const Expr& part, const Expr& member)>& body);

/// Deals a shared loop's chunks out to the schedule's team and its blocks, `unroll` to a thread at a time.
Stmt share_chunks(const For& loop, const Chunks& chunks, int unroll, Draft& draft,
                  const std::function<Block(Strip)>& body);

/// Readies a folded body to be split over blocks that never wait for each other: what it writes to memory before its
/// one shared loop moves after it. Empty if it has another form, or the order matters.
std::optional<Block> ready_to_split(const Block& folded, const Facts& facts);

/// Ends each reduction over a grid level with an `Arrival`: blocks publish their partials, and the last one combines
/// them in a fixed order and runs what follows. Under `reduce=global` they combine by atomics instead.
void finish_across_grid(Draft& draft);

}  // namespace warploom
