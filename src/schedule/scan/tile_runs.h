#pragma once

#include "schedule/nest/strips.h"
#include "schedule/scan/block_scan.h"
#include "schedule/scan/scan.h"

namespace warploom {

/// One thread's runs of one tile of a scan. It loads them once, and goes through them twice.
class TileRuns {
 public:
  /// `group` and `tile` are variables.
  TileRuns(const Recurrence& found, const ScanSchedule& schedule, const Expr& group, const Expr& tile, Draft& draft);

  Expr groups;
  Expr tiles;          ///< For each group; at least 1.
  int iterations = 1;  ///< In a tile.
  int runs_each = 1;   ///< Of one thread.

  /// Runs `body` for one of the group's points, if the nest has that point.
  Block at_point(const Expr& member, const Block& body) const;
  /// Where a summary lies in shared memory, if `thread` is the one that scans it, and it is that thread's `nth`.
  Expr place_of(const Expr& thread, const Expr& nth) const;
  Expr places() const { return place_of(schedule_.threads, 0); }

  /// Leaves each run's summary in `shared`.
  Block summarise(const Summaries& summaries, const SummaryBuffers& shared);
  /// Runs the loop's body, from the states in `shared`. `check` runs before and after each iteration, and
  /// `at_end` after the last, where it is told the point's place in its group.
  Block replay(const Summaries& summaries, const SummaryBuffers& shared, const Block& check,
               const std::function<Block(const Expr& member)>& at_end);

 private:
  void lay_out_rows(const Expr& tile);
  void lay_out_columns(const Expr& tile);
  Expr member_of(const Expr& run) const;
  Expr place_of_run(const Expr& run) const;
  /// Which of the thread's runs an iteration belongs to.
  Expr current_run() const;
  Block run(const Block& body);

  const Recurrence& found_;
  const ScanSchedule& schedule_;
  Draft& draft_;
  Expr group_;
  Expr thread_;
  std::vector<Index> indices_;  ///< Of the maps, the fastest last.
  Expr point_count_;
  Substitution counted_;  ///< The nest's indices, by numbers that count from 0.
  Strip strip_;
  Held held_;
};

}  // namespace warploom
