#pragma once

#include <memory>

#include "common/problem.h"
#include "schedule/planned_work.h"

namespace warploom {

/// The part of a program that becomes one launch, or a few that belong together.
struct Region;

/// Every choice for one kernel on one target, for all calls that share its facts.
struct Schedule {
  Kernel kernel;  ///< Analysed Loops, whose parameters and leading checks state the facts.
  Block host;     ///< The host's program, with each region's statements in a `Launch`.
  std::vector<std::shared_ptr<const Region>> regions;  ///< One for each of those launches, in order.
};

/// Draws the facts from `problem` and lets the cost models choose, within `settings`. This is plain arithmetic.
/// Throws an `Error` with the reason if a setting is unknown or cannot hold.
Schedule choose_schedule(const Kernel& analysed, const Target& target, const Problem& problem,
                         const Settings& settings);

/// Equal for two schedules of one analysed kernel and target only if they give the same code.
std::string schedule_key(const Schedule& schedule);

struct RegionReport {
  std::string title;
  SourceSpan span;
  std::vector<Decision> decisions;
  std::vector<Decision> loops;  ///< Where each loop went: `for i`, a level or `in order`, and why.
  Estimator estimator;          ///< Only for a tiled product.
  Block nest;                   ///< Its statements, as analysed Loops.
  bool is_spare = false;        ///< It is there for other sizes than this call's.
  double microseconds = 0;      ///< What the cost model of products expects of all its launches; 0 for a loop nest.
  std::optional<PlannedWork> work;
};
std::vector<RegionReport> report(const Schedule& schedule);

/// Settings that are worth timing against the cost model's own choice, most promising first. Where there are
/// several launches, they take turns, and each candidate changes one.
std::vector<Settings> tuning_candidates(const Kernel& analysed, const Target& target, const Problem& problem,
                                        const Settings& settings);

/// Loops to Tiles.
Kernel apply_schedule(const Schedule& schedule, const Target& target);

}  // namespace warploom
