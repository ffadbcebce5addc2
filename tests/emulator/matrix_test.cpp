#include <fmt/format.h>
#include <fmt/ranges.h>

#include "emulator/harness.h"
#include "ir/primitives.h"
#include "sim/emulator/instructions.h"

namespace warploom {
namespace {

/// The places in a row-major matrix that an atom's layout gives each thread's slots.
std::vector<int> positions_in(const Layout& layout, const Target& target, int threads, int slots, bool transposed) {
  std::vector<int> positions;
  for (int i = 0; i < threads * slots; ++i) {
    const int thread = i / slots;
    std::int64_t position = 0;
    for (const int dimension : {transposed ? 1 : 0, transposed ? 0 : 1}) {
      for (const Digit& digit : layout.dimensions[dimension]) {
        const int id = digit.place == Place::slot   ? i % slots
                       : digit.place == Place::lane ? thread % target.lanes
                                                    : thread / target.lanes;
        position = position * digit.size + id / digit.stride % digit.size;
      }
    }
    positions.push_back(static_cast<int>(position));
  }
  return positions;
}

TEST(EmulatedMatrices, LayoutsAgreeWithTheCompilersOwn) {
  int compared = 0;
  for (const Target& target : targets()) {
    for (const Atom& atom : target.atoms) {
      if (atom.opaque || find_primitive(atom.name) == nullptr) continue;
      SCOPED_TRACE(target.name + " " + atom.name);
      const emulator::Instruction mma = emulator::instruction_named(atom.name, target);
      const int threads = atom.warps * target.lanes;
      EXPECT_EQ(mma.a.positions, positions_in(atom.a, target, threads, mma.a.slots, false));
      EXPECT_EQ(mma.b.positions, positions_in(atom.b, target, threads, mma.b.slots, true));
      EXPECT_EQ(mma.c.positions, positions_in(atom.c, target, threads, mma.c.slots, false));
      ++compared;
    }
  }
  EXPECT_GT(compared, 200);
}

/// Lines that fill the registers of `fragment` from a row-major matrix, or the reverse.
std::string for_slots(const emulator::Fragment& fragment, const std::string& statement) {
  return fmt::format(
      "\n{{ static constexpr i32 all[] = {{{0}}}; for (i32 i = 0; i < {1}; ++i) {{ i32 at = all[t * {1} + i]; {2}; }} "
      "}}",
      fmt::join(fragment.positions, ","), fragment.slots, statement);
}

/// Multiplies `a[m, k]` by `b[n, k]` twice, by one instruction.
HandKernel one_instruction(const std::string& target, const std::string& name) {
  const emulator::Instruction mma = emulator::instruction_named(name, target_named(target));
  const bool shared = mma.b.slots == 0;
  const Type sum = wide(mma.operand);
  std::string body = fmt::format("{} x[16], y[16]; {} z[16] = {{}};", name_of(mma.operand), name_of(sum)) +
                     for_slots(mma.a, "x[i] = a[at]");
  if (shared) {
    body += fmt::format(R"(
      u8* tile = shared_array<u8>(0, 1024);
      if (t < {}) copy_bytes<16>(&tile[t / 2 * 16 + t % 2 * 512], (const u8*)b + 16 * t);
      fence_async_proxy();
      sync_block();
      wgmma_fence();
      for (i32 i = 0; i < 2; ++i) {}<0>(z, x, matrix_descriptor<512, 128, 0>(tile), true);
      wgmma_commit();
      wgmma_wait<0>();)",
                        2 * mma.n, name);
  } else {
    body += for_slots(mma.b, fmt::format("y[i] = b[at % {0} * {1} + at / {0}]", mma.n, mma.k));
    body += fmt::format("for (i32 i = 0; i < 2; ++i) {}(z, x, y);", name);
  }
  return {.body = body + for_slots(mma.c, "c[at] = z[i] / 2"),
          .target = target,
          .shape = {.block = {static_cast<std::uint32_t>(mma.c.positions.size() / mma.c.slots), 1, 1},
                    .shared_bytes = 1024},
          .a = small_integers(mma.operand, mma.m, mma.k, 1),
          .b = small_integers(mma.operand, mma.n, mma.k, 2),
          .c = make_array(sum, {mma.m, mma.n})};
}

TEST(EmulatedMatrices, EveryTypeMultipliesExactly) {
  const std::vector<std::pair<std::string, std::string>> instructions = {
      {"sm_80", "mma_sync_m16n8k8_tf32"},     {"sm_90", "mma_sync_m16n8k16_f64"},
      {"sm_90", "mma_sync_m16n8k32_f8e5m2"},  {"sm_90", "wgmma_rs_m64n24k32_f8e4m3"},
      {"sm_90", "wgmma_rs_m64n16k32_i8"},     {"gfx942", "mfma_m32n32k2_f32"},
      {"gfx1100", "amd_wmma_m16n16k16_bf16"}, {"gfx1201", "amd_wmma_gfx12_m16n16k16_f16"}};
  for (const auto& [target, name] : instructions) {
    const HandKernel kernel = one_instruction(target, name);
    kernel.run();
    EXPECT_EQ(values_of(kernel.c), product_of(kernel.a, kernel.b)) << name;
  }
}

TEST(EmulatedMatrices, Gfx942ReadsEightBitFloatsAsHalfTheirValue) {
  const HandKernel kernel = one_instruction("gfx942", "mfma_m16n16k32_f8e4m3");
  kernel.run();
  std::vector<double> quarters = product_of(kernel.a, kernel.b);
  for (double& value : quarters) value /= 4;
  EXPECT_EQ(values_of(kernel.c), quarters);
}

TEST(EmulatedMatrices, BothHalvesOfAnRdna3WaveHoldTheOperands) {
  EXPECT_THAT(one_instruction("gfx1100", "amd_wmma_m16n16k16_f16").with("= a[at]", "= a[t < 16 ? at : 0]").report(),
              reports("invalid operation", "repeated elements differ"));
}

TEST(EmulatedMatrices, AWgmmaKeepsItsOperandRegistersUntilTheWait) {
  EXPECT_THAT(one_instruction("sm_90", "wgmma_rs_m64n8k16_f16").with("wgmma_commit();", "x[0] = x[1];").report(),
              reports("missing wait", "writes a register"));
}

TEST(EmulatedMatrices, LoadsTransposedMatrices) {
  const HandKernel kernel{.body = R"(
    f16* tile = shared_array<f16>(0, 128);
    for (i32 i = t; i < 128; i += 32) tile[i] = f16(f32(i));
    sync_warp();
    f16 r[4];
    load_matrices<2, 1>(r, &tile[t * 8]);
    for (i32 i = 0; i < 4; ++i) c[t * 4 + i] = f32(r[i]);)",
                          .shape = {.block = {32, 1, 1}, .shared_bytes = 256},
                          .c = make_array(Type::f32, {32, 4})};
  kernel.run();
  const std::vector<double> values = values_of(kernel.c);
  // Lane 6 holds rows 4 and 5 of column 1, of each matrix.
  EXPECT_THAT(std::vector(values.begin() + 24, values.begin() + 28), testing::ElementsAre(33, 41, 97, 105));
}

HandKernel fragment_product(const std::string& target) {
  return {.body = R"(
    f16 x[16], y[16];
    f32 z[8] = {};
    fragment_load_a<0>(x, a, 16);
    fragment_load_b<1>(y, b, 16);
    fragment_mma<0, 1>(z, x, y);
    fragment_store_accumulator<0>(c, z, 16);)",
          .target = target,
          .shape = {.block = {static_cast<std::uint32_t>(target_named(target).lanes), 1, 1}},
          .a = small_integers(Type::f16, 16, 16, 1),
          .b = small_integers(Type::f16, 16, 16, 2),
          .c = make_array(Type::f32, {16, 16})};
}

TEST(EmulatedFragments, BothLibrariesMultiply) {
  for (const char* target : {"sm_80", "gfx942", "gfx1100"}) {
    const HandKernel kernel = fragment_product(target);
    kernel.run();
    EXPECT_EQ(values_of(kernel.c), product_of(kernel.a, kernel.b)) << target;
  }
}

TEST(EmulatedFragments, TheSeedShufflesTheLayout) {
  const HandKernel kernel = fragment_product("sm_80").with("fragment_store_accumulator<0>(c, z, 16);",
                                                           "for (i32 i = 0; i < 8; ++i) c[t * 8 + i] = z[i];");
  const EmulatorOptions before = emulator_options();
  kernel.run();
  const std::vector<double> first = values_of(kernel.c);
  set_emulator_options({.seed = before.seed + 1});
  kernel.run();
  set_emulator_options(before);
  EXPECT_NE(values_of(kernel.c), first);
  EXPECT_THAT(first, testing::UnorderedElementsAreArray(product_of(kernel.a, kernel.b)));
}

TEST(EmulatedFragments, AddressesAreAlignedAndCommonToTheWarp) {
  const HandKernel kernel = fragment_product("sm_80");
  EXPECT_THAT(kernel.with("x, a, 16", "x, a + 8, 8").report(), reports("misaligned access", "fragment_load_a"));
  EXPECT_THAT(kernel.with("x, a, 16", "x, a, 12").report(), reports("misaligned access", "24 bytes"));
  EXPECT_THAT(kernel.with("x, a, 16", "x, a, t % 2 * 8").report(), reports("divergence", "fragment_load_a"));
}

TEST(EmulatedWaves, HaveSixtyFourLanesOnCdna) {
  const HandKernel kernel{.body = R"(
    i64 sum = t;
    for (i32 mask = 32; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    c[t] = f32(sum + shuffle_from(t, 40));)",
                          .target = "gfx942"};
  kernel.run();
  EXPECT_THAT(values_of(kernel.c), testing::Each(63 * 32 + 40));
}

TEST(EmulatedWaves, CdnaReadsSixteenBytesInInterleavedPhases) {
  take_emulator_counts();
  // Each eight neighbours cover the banks once, but lanes 0 to 3 meet lanes 20 to 23.
  HandKernel{.body = R"(f32 r[4]; f32* piece = &shared_array<f32>(0, 256)[(t ^ t / 16 % 2 * 4) * 4];
    copy_bytes<16>(piece, r);
    copy_bytes<16>(r, piece);)",
             .target = "gfx942"}
      .run();
  const std::vector<LineCounts> lines = take_emulator_counts();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].bank_conflicts, 0);
  EXPECT_EQ(lines[1].bank_conflicts, 8);
}

}  // namespace
}  // namespace warploom
