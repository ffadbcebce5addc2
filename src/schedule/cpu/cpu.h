#pragma once

#include "schedule/cpu/bands.h"
#include "schedule/cpu/product.h"

namespace warploom {

/// Every choice for one region on a CPU: a packed product, or how each band of loops runs.
struct CpuSchedule {
  int threads = 1;
  std::optional<PackedProduct> product;
  BandPlans bands;
  Integers few_trips;  ///< By index: a bound on the trips of each loop that is too short for its sums to drift.
  std::string layout;  ///< The choices that no setting spells, in words.
  std::vector<Decision> decisions;
};

CpuSchedule choose_cpu(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings);
inline std::vector<Decision> decisions_of(const CpuSchedule& schedule) { return schedule.decisions; }
/// Where each loop went.
std::vector<Decision> loops_of(const CpuSchedule& schedule);
/// What decides the code beyond the decisions and the facts.
std::string details_of(const CpuSchedule& schedule);
/// Host statements: workspace, then a launch called `name`.
Block apply_cpu(const Block& nest, const CpuSchedule& schedule, const Facts& facts, const std::string& name,
                Names& names);

}  // namespace warploom
