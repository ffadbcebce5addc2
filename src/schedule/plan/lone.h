#pragma once

#include "schedule/plan/plan.h"

namespace warploom {

/// The plan for a nest that is a lone product, by the fitted cost model. Empty if it is none, or is better left to the
/// schedule for plain loops. Throws if a setting cannot hold.
std::optional<LaunchPlan> plan_lone_product(const Stmt& nest, const Facts& facts, const Integers& values,
                                            const Settings& settings);

}  // namespace warploom
