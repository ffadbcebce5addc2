#pragma once

#include "ir/traverse.h"
#include "schedule/problem.h"

namespace warploom {

/// Every choice for a loop nest that is not a matrix product, on a GPU.
struct NestSchedule {
  int threads = 256;
  std::vector<Decision> decisions;
};

/// `nest` is analysed Loops, and `facts.buffers` must hold every global buffer that it touches.
NestSchedule choose_nest(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings);
inline std::vector<Decision> decisions_of(const NestSchedule& schedule) { return schedule.decisions; }
/// Changes that are worth timing against this schedule.
std::vector<Settings> alternatives_to(const NestSchedule& schedule);
/// Host statements: checks, workspace and a launch called `name`.
Block apply_nest(const Block& nest, const NestSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names);

}  // namespace warploom
