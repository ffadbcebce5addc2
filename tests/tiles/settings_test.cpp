#include "schedule/settings.h"

#include <gtest/gtest.h>

namespace warploom {
namespace {

TEST(CombineByLaunch, TakesTheFastestTrialOfEachLaunch) {
  const Settings base = {{"stages", "3"}};
  const auto trial = [&](Settings change) {
    change.insert(base.begin(), base.end());
    return change;
  };
  std::multimap<double, Settings> trials = {{1, trial({{"sweep", "on"}})},
                                            {2, trial({{"mlp.tile", "64x64x64"}})},
                                            {3, trial({{"mlp.tile", "128x64x64"}, {"mlp.cluster", "2"}})}};
  EXPECT_EQ(combine_by_launch(base, trials), std::nullopt);
  trials.emplace(4, trial({{"mlp_2.unroll", "4"}}));
  EXPECT_EQ(combine_by_launch(base, trials), trial({{"mlp.tile", "64x64x64"}, {"mlp_2.unroll", "4"}}));
}

}  // namespace
}  // namespace warploom
