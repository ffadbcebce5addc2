#include <algorithm>
#include <cmath>

#include "emulator/harness.h"

namespace warploom {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string report_of(const std::string& body) { return HandKernel{body}.report(); }

HandKernel reversal() {
  return {.body = R"(
    f32* tile = shared_array<f32>(0, 64);
    for (i32 round = 0; round < 2; ++round) {
      tile[t] = a[t];
      sync_block();  // written
      c[t] = tile[63 - t];
      sync_block();  // read
    })",
          .a = small_integers(Type::f32, 1, 64, 1)};
}

TEST(EmulatorChecks, ARaceNamesBothLinesWhateverTheResult) {
  EXPECT_EQ(reversal().report(), "");
  const auto both = AllOf(reports("race", "line 4: tile[t] = a[t];"), HasSubstr("line 6: c[t] = tile[63 - t];"));
  EXPECT_THAT(reversal().with("sync_block();  // written", "").report(), both);
  EXPECT_THAT(reversal().with("sync_block();  // read", "").report(), both);
  EXPECT_THAT(reversal().with("sync_block();  // written", "sync_warp();").report(), both);
}

TEST(EmulatorChecks, NeighbouringBytesAndAtomicsDoNotRace) {
  const HandKernel kernel{R"(
    shared_array<u8>(0, 64)[t] = 1;
    f32* sum = shared_array<f32>(64, 1);
    if (t == 0) *sum = 0;
    sync_block();
    atomic_add(sum, 1.0f);
    sync_block();  // added
    c[t] = *sum;)"};
  kernel.run();
  EXPECT_THAT(values_of(kernel.c), testing::Each(64));
  EXPECT_THAT(kernel.with("sync_block();  // added", "").report(), reports("race", "atomic"));
}

TEST(EmulatorChecks, AsynchronousCopiesNeedTheirWait) {
  const HandKernel kernel{.body = R"(
    f32* tile = shared_array<f32>(0, 256);
    copy_async<16>(&tile[4 * t], &a[4 * t], 8);
    copy_async_commit();
    copy_async_commit();
    copy_async_wait<1>();
    sync_block();
    c[t] = tile[t];)",
                          .a = small_integers(Type::f32, 1, 254, 1)};
  kernel.run();
  for (int i = 0; i < 64; ++i) EXPECT_EQ(values_of(kernel.c)[i], i % 4 < 2 ? values_of(kernel.a)[i] : 0);
  EXPECT_THAT(kernel.with("wait<1>", "wait<2>").report(), reports("race", "an asynchronous copy"));
  EXPECT_THAT(kernel.with(", 8)", ", 12)").report(), reports("out of bounds", "copy_async<16>"));
}

TEST(EmulatorChecks, AccessesStayInBounds) {
  EXPECT_THAT(report_of("c[t + 1] = 0;"), reports("out of bounds", "offset 64 of c, which is f32[64]"));
  EXPECT_THAT(report_of("c[t] = a[t - 1];"), reports("out of bounds", "reads 4 bytes at offset -1 of a"));
  EXPECT_THAT(report_of("const_cast<f32*>(a)[t] = 0;"), reports("out of bounds", "read-only a"));
  EXPECT_THAT(report_of("shared_array<f32>(0, 1024)[961 + t] = 0;"), reports("out of bounds", "byte 4096"));
  EXPECT_THAT(report_of("f32 r[63]; r[t] = 0;"), reports("out of bounds", "registers"));
  EXPECT_THAT(report_of("c[t] = f32(1 / t);"), reports("invalid operation", "by zero"));
}

TEST(EmulatorChecks, NarrowFloatsAreCheckedHoweverTheyAreMoved) {
  for (const char* body : {"c[t] = a[t + 1];", "c[t + 1] = f16(1.0f);", "c[t] = f16(f32(a[t + 1]));",
                           "c[t] = t > 0 ? a[t + 1] : f16(0.0f);", "c[t + 1] = t > 0 ? a[t] : f16(0.0f);"}) {
    const HandKernel kernel{.body = body, .a = make_array(Type::f16, {64}), .c = make_array(Type::f16, {64})};
    EXPECT_THAT(kernel.report(), reports("out of bounds", body));
  }
}

TEST(EmulatorChecks, TheGapsOfAStridedArrayAreOutOfBounds) {
  HandKernel kernel{.body = "c[t / 8 * 8 + t % 7] = 1;", .c = make_array(Type::f32, {8, 8})};
  kernel.c.tensor.shape[1] = 7;
  EXPECT_EQ(kernel.report(), "");
  EXPECT_THAT(kernel.with("t % 7", "t % 8 * (t < 8)").report(), reports("out of bounds", "offset 7 of c"));
}

TEST(EmulatorChecks, WideAccessesAreAligned) {
  EXPECT_THAT(report_of("zero_bytes<16>(&c[2]);"), reports("misaligned access", "zero_bytes<16>"));
  EXPECT_THAT(report_of("f32 r[2]; copy_bytes<8>(r, shared_array<f32>(4, 2));"),
              reports("misaligned access", "byte 4"));
}

TEST(EmulatorChecks, EveryThreadMustReachACollective) {
  EXPECT_THAT(report_of("if (t < 32) sync_block();"),
              AllOf(reports("deadlock", "only 1 of 2 warps"), HasSubstr("32..64 of block (0, 0, 0) have exited")));
  EXPECT_THAT(report_of("if (t != 5) c[t] = shuffle_xor(a[t], 1);"), reports("divergence", "shuffle_xor"));
  EXPECT_THAT(report_of("if (t % 2) sync_block();\nelse sync_block();"), reports("divergence", "line 2"));
}

TEST(EmulatorChecks, UndefinedMemoryIsPoisoned) {
  const HandKernel kernel{"c[t] = shared_array<f32>(0, 64)[t];"};
  kernel.run();
  EXPECT_THAT(values_of(kernel.c), testing::Each(testing::IsNan()));
  auto* workspace = static_cast<double*>(emulator_device().allocate(8, nullptr));
  EXPECT_TRUE(std::isnan(*workspace));
  emulator_device().release(workspace, nullptr);
}

TEST(EmulatorChecks, TheSeedPicksTheOrder) {
  const EmulatorOptions before = emulator_options();
  const auto order = [](std::uint64_t seed) {
    set_emulator_options({.seed = seed});
    const HandKernel kernel{.body = "c[1 + i32(c[0]++)] = f32(block_index<0>() * 64 + t);",
                            .shape = {.grid = {4, 1, 1}, .block = {64, 1, 1}},
                            .c = make_array(Type::f32, {257})};
    kernel.run();
    const std::vector<double> values = values_of(kernel.c);
    return std::vector(values.begin() + 1, values.end());
  };
  EXPECT_TRUE(std::ranges::is_sorted(order(0)));
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
  EXPECT_THAT(order(1), testing::UnorderedElementsAreArray(order(0)));
  set_emulator_options(before);
}

TEST(EmulatorChecks, RefusesLaunchesThatTheDriverWould) {
  EXPECT_THAT((HandKernel{.shape = {.block = {1025, 1, 1}}}.report()), HasSubstr("1025"));
  EXPECT_THAT((HandKernel{.shape = {.grid = {1, 70000, 1}}}.report()), HasSubstr("70000"));
  EXPECT_THAT((HandKernel{.shape = {.shared_bytes = 300000}}.report()), HasSubstr("300000"));
  EXPECT_THAT((HandKernel{.shape = {.grid = {3, 1, 1}, .cluster = 2}}.report()), HasSubstr("clusters of 2"));
  EXPECT_THAT((HandKernel{.body = "wgmma_m64n8k16_f16", .target = "sm_80"}.report()), HasSubstr("no instruction"));
}

std::vector<LineCounts> counts_of(const HandKernel& kernel) {
  take_emulator_counts();
  kernel.run();
  return take_emulator_counts();
}

std::vector<std::int64_t> column(const std::vector<LineCounts>& lines, std::int64_t MemoryCounts::* field) {
  std::vector<std::int64_t> values;
  values.reserve(lines.size());
  for (const LineCounts& line : lines) values.push_back(line.*field);
  return values;
}

TEST(EmulatorCounts, BankConflictsFollowTheHardwaresPhases) {
  const std::vector<LineCounts> lines = counts_of({.body = R"(f32 r[4]; const f32* tile = shared_array<f32>(0, 1024);
    r[0] = tile[t];
    r[0] = tile[0];
    r[0] = tile[2 * t];
    r[0] = tile[32 * t];
    copy_bytes<8>(r, &tile[2 * t]);
    copy_bytes<16>(r, &tile[4 * t]);
    copy_bytes<16>(r, &tile[8 * t]);
    load_matrices<4, 0>(r, &tile[32 * t]);
    load_matrices<4, 0>(r, &tile[32 * t + t % 8 * 4]);)",
                                                   .shape = {.block = {32, 1, 1}, .shared_bytes = 4096}});
  EXPECT_THAT(column(lines, &MemoryCounts::bank_conflicts), testing::ElementsAre(0, 0, 1, 31, 0, 0, 4, 28, 0));
  EXPECT_THAT(column(lines, &MemoryCounts::shared_requests), testing::Each(1));
  EXPECT_THAT(describe(lines), AllOf(HasSubstr("64 bank conflicts"), HasSubstr("line 5: r[0] = tile[32 * t];")));
}

TEST(EmulatorCounts, TransactionsAreSectors) {
  const std::vector<LineCounts> lines = counts_of({.body = R"(f32 r = 0;
    for (i32 i = 0; i < 1000; ++i) r += a[t];
    r += a[t + 1];
    r += a[0];
    if (t < 8) r += a[t % 2 * 32];)",
                                                   .shape = {.block = {32, 1, 1}}});
  EXPECT_THAT(column(lines, &MemoryCounts::global_requests), testing::ElementsAre(1000, 1, 1, 1));
  EXPECT_THAT(column(lines, &MemoryCounts::global_transactions), testing::ElementsAre(4000, 5, 1, 2));
}

}  // namespace
}  // namespace warploom
