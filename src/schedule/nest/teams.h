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

}  // namespace warploom
