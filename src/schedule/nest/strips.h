#pragma once

#include "schedule/nest/chunks.h"

namespace warploom {

/// The registers that hold a thread's chunks of one access.
struct Fetched {
  Expr element;
  int width = 1;
  std::string words;
  std::string shifts;  ///< For each chunk, the bytes by which `words` starts early; empty if never.
};
/// What earlier loops have fetched, for loops that run the same strip.
struct Held {
  std::set<std::string> written;  ///< Buffers that may change between those loops.
  std::vector<Fetched> fetched;
  std::vector<Expr> early;  ///< What the next loop must fetch for a later one.
  Block declarations;       ///< To go before the loop.
};

/// Runs `body` over a strip: first all its loads, as wide as alignment allows, then each chunk's work and its stores.
Block run_strip(const Block& body, const Strip& strip, Draft& draft);
/// The same for strips whose loads stay in registers for later loops. Each strip has its own width.
Block run_held(const Block& body, const std::vector<Strip>& strips, Draft& draft, Held& held);

}  // namespace warploom
