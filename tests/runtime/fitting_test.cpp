#include "target/fitting.h"

#include <gtest/gtest.h>

#include "ir/error.h"
#include "runtime/toolchain.h"

namespace warploom {
namespace {

template <class Device>
std::string nearest_name(const Device& device) {
  const Target* target = nearest_target(device);
  return target == nullptr ? "none" : target->name;
}

TEST(Fitting, AnNvidiaChipGetsTheLatestRowThatItRuns) {
  const std::vector<std::pair<int, std::string>> chips = {
      {70, "none"},    {75, "sm_75"},   {80, "sm_80"},   {86, "sm_86"},   {87, "sm_86"},   {89, "sm_89"}, {90, "sm_90"},
      {100, "sm_100"}, {103, "sm_100"}, {110, "sm_100"}, {120, "sm_120"}, {121, "sm_120"}, {130, "sm_89"}};
  for (const auto& [capability, name] : chips) EXPECT_EQ(nearest_name(NvidiaDevice{capability}), name) << capability;
}

TEST(Fitting, AnAmdChipGetsARowOfItsFamily) {
  const std::vector<std::pair<std::string, std::string>> chips = {
      {"gfx908", "none"},     {"gfx90a", "gfx90a"},   {"gfx90c", "none"},     {"gfx941", "gfx942"}, {"gfx1030", "none"},
      {"gfx1101", "gfx1101"}, {"gfx1103", "gfx1102"}, {"gfx1152", "gfx1151"}, {"gfx1250", "none"}};
  for (const auto& [architecture, name] : chips) EXPECT_EQ(nearest_name(AmdDevice{architecture}), name) << architecture;
  EXPECT_EQ(fitted_to(AmdDevice{"gfx1103"}, target_named("gfx1102")).architecture, "gfx1103");
}

TEST(Fitting, OnlyADevicesOwnRowTakesItsLargerLimits) {
  const NvidiaDevice hopper = {90, 132, 2048, 227 << 10, 228 << 10};
  const Target guest = fitted_to(hopper, target_named("sm_120"));
  EXPECT_EQ(guest.architecture, "sm_90a");
  EXPECT_EQ(guest.shared_bytes, 99 << 10);
  const NvidiaDevice orin = {87, 16, 1536, 163 << 10, 164 << 10};
  EXPECT_EQ(fitted_to(orin, target_named("sm_86")).shared_bytes, 163 << 10);
  const NvidiaDevice ada = {89, 128, 1536, 99 << 10, 100 << 10};
  EXPECT_EQ(fitted_to(ada, target_named("sm_80")).shared_bytes, 99 << 10);
  EXPECT_FALSE(runs(ada, target_named("sm_120")));
  EXPECT_FALSE(runs(NvidiaDevice{100}, target_named("sm_90")));
}

TEST(Fitting, BandwidthFollowsTheDevicesMemory) {
  const NvidiaDevice h100 = {90, 132, 2048, 227 << 10, 228 << 10, 50 << 20, 2619000, 5120};
  EXPECT_NEAR(fitted_to(h100, target_named("sm_90")).memory_bytes_per_us, 3e6, 0.01e6);
  NvidiaDevice h200 = h100;
  h200.memory_bus_bits *= 2;
  EXPECT_EQ(fitted_to(h200, target_named("sm_90")).memory_bytes_per_us, 3e6);
  const Target& row = target_named("gfx1101");
  const Target narrower = fitted_to(AmdDevice{"gfx1101", 27, 64 << 10, 2 << 20, 192}, row);
  EXPECT_DOUBLE_EQ(narrower.memory_bytes_per_us, 0.75 * row.memory_bytes_per_us);
  EXPECT_EQ(narrower.cache_bytes, 2 << 20);
}

TEST(Tools, AnOldOneDoesNotHideACapableOne) {
  const auto compile = [](const std::filesystem::path& tool) {
    if (tool != "new") throw Error(tool.string() + " fails");
    return std::string("code");
  };
  EXPECT_EQ(with_first_able({"old", "new"}, compile), "code");
  try {
    with_first_able({"old", "older"}, compile);
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "old fails");
  }
}

}  // namespace
}  // namespace warploom
