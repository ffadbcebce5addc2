#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// A parallel loop of up to so many iterations may be written out whole. So may a thread's share of a team's loop.
constexpr std::int64_t longest_short_loop = 64;
constexpr std::int64_t longest_share = 64;
/// A patch may take all of a map of up to so many iterations that slides with a long loop.
constexpr std::int64_t longest_sliding_side = 16;

/// How a nest runs when each thread keeps what it reuses in registers. A thread takes a *patch* of neighbouring points,
/// which the field calls a register tile, and its short loops are written out.
struct PatchSchedule {
  std::vector<std::size_t> order;  ///< The outer map loops by their depth, slowest first.
  std::vector<int> sides;          ///< Of a patch along each, in that order.
  int team = 1;                    ///< Threads that take one patch, and share its outermost parallel loops.
  int vector = 1;                  ///< Neighbouring iterations of such a loop that go to one thread.
  int unroll = 1;                  ///< Iterations of a long loop that are written out together.
  std::int64_t longest_whole = longest_short_loop;  ///< A loop of more iterations counts as long.
  int threads = 1;                                  ///< In a block.
  std::vector<std::string> staged;  ///< Inputs that the points of a row all read, and so copy to shared memory.
  int row_threads = 1;              ///< The threads that share such a copy.
  int lookahead = 0;                ///< The registers for loads that are on their way.
  int resident = 0;                 ///< As in `Launch`.
  bool long_sums = false;
  /// A large window moves by a constant stride, so its loads need no arithmetic. That is worth fixing a size for.
  bool has_constant_step = false;

  std::vector<Decision> decisions;
  std::vector<Decision> loops;
};

bool may_use_patches(const Settings& settings);
/// Empty unless the nest gains by it: it has a state that fits registers, reads a window, or meets all pairs.
std::optional<PatchSchedule> choose_patches(const Block& nest, const Facts& facts, const Integers& values,
                                            const Settings& settings);
inline std::vector<Decision> decisions_of(const PatchSchedule& schedule) { return schedule.decisions; }
std::string details_of(const PatchSchedule& schedule);
std::vector<Settings> alternatives_to(const PatchSchedule& schedule);
Block apply_patches(const Block& nest, const PatchSchedule& schedule, const Facts& facts, const std::string& name,
                    Names& names);

}  // namespace warploom
