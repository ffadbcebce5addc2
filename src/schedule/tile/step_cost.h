#pragma once

#include "schedule/tile/model.h"

namespace warploom {

constexpr double cache_line_bytes = 128;
constexpr double fetch_latency = 1400;  ///< Cycles, for threads that also multiply.

inline double real(std::int64_t count) { return static_cast<double>(count); }

/// The blocks or clusters that each fetch the same tile of the operands along this axis.
inline std::int64_t readers_of(const TileChoice& choice, const TileCounts& counts, std::size_t axis) {
  return (axis == 0 ? counts.columns : counts.rows) / sharers_of(choice, axis);
}

/// Of the blocks that want the same tile of an operand, the part that is not the first to ask, and whether they are
/// neighbours. A cache that neighbours share joins their requests.
struct Reuse {
  double part = 0;
  bool is_near = false;
};
Reuse reuse_of(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, std::size_t axis);

/// Multiprocessors come in pairs, whose bulk copies slow each other down. Says whether both of a pair get work.
bool fills_pairs(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts);

/// The cycles that a block's step takes of its multiprocessor, while `busy` multiprocessors share the cache and
/// `together` blocks share each.
double step_cycles(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, double busy,
                   double together);

}  // namespace warploom
