#pragma once

#include "common/geometry.h"
#include "schedule/scan/steps.h"

namespace warploom {

/// A buffer for each part of a summary.
struct SummaryBuffers {
  std::vector<Expr> parts;  ///< Loads with no subscripts.

  Summary at(const std::vector<Expr>& subscripts = {}) const;
};

/// Declares them at the end of `block`.
SummaryBuffers declare_summaries(const Summaries& summaries, const std::string& role, const std::vector<Expr>& shape,
                                 Space space, Names& names, Block& block);
/// The parts are set in order, which suits `combine`: a later part never needs an earlier one's old value.
Block assign_summary(const Summary& targets, const Summary& values);

/// What a team of threads finds from one summary each.
struct TeamScan {
  Summary before;  ///< Of the threads before this one in its team.
  Summary total;
};

/// Adds to `block` a scan over each aligned team of `team` threads, a power of two. The whole block must run it, with a
/// barrier between any two runs.
TeamScan scan_team(const Summaries& summaries, const Summary& own, int team, const Geometry& geometry, Names& names,
                   Block& block);

}  // namespace warploom
