#pragma once

#include "ir/traverse.h"
#include "schedule/problem.h"

namespace warploom {

/// A nest on a CPU: its outermost map loop goes to threads, and its innermost ones to SIMD lanes.
struct CpuSchedule {
  int threads = 1;
};

CpuSchedule choose_cpu(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings);
std::vector<Decision> decisions_of(const CpuSchedule& schedule);
/// Host statements: workspace, then a launch called `name`.
Block apply_cpu(const Block& nest, const CpuSchedule& schedule, const Facts& facts, const std::string& name,
                Names& names);

}  // namespace warploom
