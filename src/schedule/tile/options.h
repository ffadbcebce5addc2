#pragma once

#include <array>

#include "common/problem.h"

namespace warploom {

/// One for the atom's rows, and one for its columns.
using AxisFlags = std::array<bool, 2>;

/// How a launch of tiles walks them and meets its neighbours. No cost model compares these.
struct LaunchOptions {
  int band = 1;
  int groups = 1;
  bool persistent = false;
  bool dependent = false;
  AxisFlags evicts_first = {};  ///< These operands leave the cache first.
  int prefetch = 0;             ///< Steps of those that are asked into the cache while the kernel before ends.
  bool vectors_early = false;   ///< The results' vectors are fetched into registers before the main loop.
  bool matrices_early = false;  ///< So are their matrices.
};

/// The first four, as the settings have them or else as given. Throws if a setting cannot hold.
LaunchOptions launch_options(const Target& target, const Settings& settings, int band, bool persistent,
                             bool has_producer);

}  // namespace warploom
