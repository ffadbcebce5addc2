#pragma once

#include "schedule/plan/plan.h"

namespace warploom {

/// The axes that the `tile` setting is about: the rows, columns and depth of the first product.
std::array<std::size_t, 3> named_axes(const Tiling& tiling);
/// The settings that ask for this choice.
Settings settings_for(const Tiling& tiling, const PlanChoice& choice);
std::vector<Decision> explain(const LaunchPlan& plan);

/// Where each loop went.
std::vector<Decision> place_loops(const LaunchPlan& plan);
std::vector<Decision> place_loops(const LoneProduct& product, const PlanChoice& choice);

}  // namespace warploom
