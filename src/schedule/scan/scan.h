#pragma once

#include "schedule/scan/recurrence.h"

namespace warploom {

/// Every choice for a recurrence that runs as a parallel scan on a GPU.
///
/// A block takes a *tile*: a stretch of the loop for a *group* of points. Each thread summarises short *runs* of
/// iterations, the block scans the summaries, and each thread then runs its iterations from their true first states.
struct ScanSchedule {
  bool by_rows = false;     ///< Neighbouring lanes take neighbouring runs. Otherwise they take neighbouring points.
  bool mirrored = false;    ///< By rows: the loop runs through memory backwards.
  bool looks_back = false;  ///< Each tile has its own block. Otherwise a block walks through all tiles of its group.
  int threads = 1;
  int points = 1;           ///< In a group.
  int vector = 1;           ///< Elements in a chunk: by rows one run, otherwise one iteration of several points.
  int unroll = 1;           ///< Chunks that a thread holds.
  std::size_t fastest = 0;  ///< The depth of the map that neighbouring points differ in.
  bool small = false;       ///< Points and iterations are both fewer than 2^30.

  std::vector<Decision> decisions;
  std::vector<Decision> loops;
};

/// Empty unless the nest is a recurrence that gains by a scan.
std::optional<ScanSchedule> choose_scan(const Block& nest, const Facts& facts, const Integers& values,
                                        const Settings& settings);
inline std::vector<Decision> decisions_of(const ScanSchedule& schedule) { return schedule.decisions; }
std::string details_of(const ScanSchedule& schedule);
std::vector<Settings> alternatives_to(const ScanSchedule& schedule);
/// Host statements: workspace and a launch called `name`.
Block apply_scan(const Block& nest, const ScanSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names);

}  // namespace warploom
