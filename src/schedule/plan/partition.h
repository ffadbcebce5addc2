#pragma once

#include "ir/traverse.h"
#include "schedule/plan/plan.h"

namespace warploom {

/// What the partitioner has decided so far.
struct Partition {
  std::map<std::string, std::shared_ptr<const LaunchPlan>> plans;  ///< By launch.
  std::set<std::string> declined;  ///< The results of products that could have been part of a plan, and are not.
};

/// Puts each group of the host's statements that is faster as one plan into a `Launch`, together with the temporaries
/// that it makes needless. The launches are called `stem`, with a suffix where that is taken.
Block partition_block(const Block& block, const Facts& facts, const Integers& values, const Settings& settings,
                      const std::string& stem, Names& names, Partition& partition);

}  // namespace warploom
