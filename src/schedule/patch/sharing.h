#pragma once

#include "schedule/nest/domain.h"

namespace warploom {

// A team shares the outermost parallel loops of a point's body. Each of its threads runs all the rest, and so stores
// the same values there.

/// The nest's outer maps, and their body with its products marked. Absent if a loop in it is bound or under a
/// condition, or has bounds that are data or differ between the points.
std::optional<Domain> domain_in_step(const Block& nest, const Draft& draft);

std::vector<const For*> outermost_parallel_loops(const Block& body);

/// How a body may be shared.
struct Shares {
  /// The private arrays that those loops write, with the axis along which each iteration has its own elements.
  std::map<std::string, std::size_t> owned;
  std::int64_t length = 0;  ///< Of those loops, if they all count to one constant.
  bool combines = false;    ///< One has partial results, which the team must combine.
  /// The statement that starts to overwrite arrays which those before it read. A barrier goes before it.
  std::optional<std::size_t> overwrites;
};
/// Absent if threads would need each other's values, or two that run the same point could disturb each other.
std::optional<Shares> shares_of(const Block& body, const Facts& facts);
/// Whether two threads may run the same point, with no barrier.
bool may_run_twice(const Block& body, const Facts& facts);

/// Gives the loop partial results of its own, and combines those over `team` neighbouring threads after it. A team of
/// several warps must be the whole block. `declared` holds the buffers in registers.
Block combined_over_team(For loop, int team, const std::map<std::string, Buffer>& declared, Draft& draft,
                         const std::function<Block(For)>& share);

}  // namespace warploom
