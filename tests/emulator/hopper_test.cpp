#include <fmt/format.h>

#include "emulator/harness.h"

namespace warploom {
namespace {

using testing::HasSubstr;

/// Two blocks of a cluster share b by multicast. Each has a consumer warpgroup and a producer warp, and two stages.
HandKernel pipeline() {
  HandKernel kernel{.body = R"(
    bf16* as = shared_array<bf16>(0, 2 * 4096);
    bf16* bs = shared_array<bf16>(16384, 2 * 4096);
    bf16* cs = shared_array<bf16>(32768, 4096);
    i64* full = shared_array<i64>(40960, 2);
    i64* empty = shared_array<i64>(40976, 2);
    const i32 rank = block_index<0>();
    if (t < 2) { barrier_init(&full[t], 1); barrier_init(&empty[t], 2); }
    sync_cluster();  // start
    for (i32 n = 0; t == 128 && n < 5; ++n) {
      barrier_wait(&empty[n % 2], n / 2 % 2 ^ 1);
      barrier_expect(&full[n % 2], 16384);
      bulk_load(&as[n % 2 * 4096], ma, &full[n % 2], n * 64, rank * 64);
      bulk_multicast(&bs[n % 2 * 4096 + rank * 2048], mb, &full[n % 2], 3, n * 64, rank * 32);
    }
    if (t < 128) {
      f32 acc[32];
      for (i32 n = 0; n < 5; ++n) {
        barrier_wait(&full[n % 2], n / 2 % 2);
        wgmma_fence();
        for (i32 k = n % 2 * 4096; k % 4096 < 64; k += 16) {
          wgmma_m64n64k16_bf16<0, 0>(acc, matrix_descriptor<16, 1024, 128>(&as[k]),
                                     matrix_descriptor<16, 1024, 128>(&bs[k]), n + k > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (n > 0 && t < 2) barrier_arrive_at(&empty[(n - 1) % 2], t);
      }
      wgmma_wait<0>();
      for (i32 j = 0; j < 4; ++j) {
        bf16 packed[8];
        for (i32 i = 0; i < 8; i += 2) convert_pair(&packed[i], acc[8 * j + i], acc[8 * j + i + 1]);
        store_matrices<4, 0>(&cs[(t / 32 * 16 + t % 16) * 64 + (2 * j + t % 32 / 16 ^ t % 8) * 8], packed);
      }
      fence_async_proxy();
      sync_group(1, 128);
      if (t == 0) { bulk_store(mc, cs, 0, rank * 64); bulk_commit(); bulk_wait_read<0>(); }
    }
    sync_warp();
    sync_cluster();  // end)",
                    .shape = {.grid = {2, 1, 1}, .block = {160, 1, 1}, .cluster = 2, .shared_bytes = 40992},
                    .a = small_integers(Type::bf16, 100, 264, 1),
                    .b = small_integers(Type::bf16, 56, 264, 2),
                    .c = make_array(Type::bf16, {100, 56})};
  kernel.maps = {map_of(kernel.a, 64, 64, 128), map_of(kernel.b, 32, 64, 128), map_of(kernel.c, 64, 64, 128)};
  return kernel;
}

TEST(EmulatedHopper, RunsAClippedPipelineInAnyOrder) {
  const EmulatorOptions before = emulator_options();
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    set_emulator_options({.seed = seed});
    const HandKernel kernel = pipeline();
    kernel.run();
    EXPECT_EQ(values_of(kernel.c), product_of(kernel.a, kernel.b));
  }
  set_emulator_options(before);
}

TEST(EmulatedHopper, CatchesEachDroppedWait) {
  const auto without = [](const std::string& text) { return pipeline().with(text, ";").report(); };
  EXPECT_THAT(without("sync_cluster();  // start"), reports("race", "before it is known to be initialised"));
  EXPECT_THAT(without("barrier_wait(&full[n % 2], n / 2 % 2);"), HasSubstr("wgmma_m64n64k16_bf16"));
  EXPECT_THAT(without("wgmma_fence();"), reports("missing fence", "wgmma_m64n64k16_bf16"));
  EXPECT_THAT(without("wgmma_wait<1>();"), reports("race", "after a wgmma"));
  EXPECT_THAT(without("wgmma_wait<0>();"), reports("missing wait", "convert_pair"));
  EXPECT_THAT(without("fence_async_proxy();"), reports("missing proxy fence", "store_matrices"));
  EXPECT_THAT(without("sync_group(1, 128);"), reports("race", "bulk_store"));
  EXPECT_THAT(without("bulk_wait_read<0>();"), reports("missing wait", "a bulk store"));
  EXPECT_THAT(without("sync_cluster();  // end"), reports("missing wait", "barrier_arrive_at"));
}

TEST(EmulatedHopper, AMeetingOrdersOnlyFencedInitialisations) {
  const HandKernel fenced = pipeline().with("sync_cluster();  // start", "barrier_init_fence(); meet_cluster();");
  fenced.run();
  EXPECT_EQ(values_of(fenced.c), product_of(fenced.a, fenced.b));
  EXPECT_THAT(pipeline().with("sync_cluster();  // start", "meet_cluster();").report(),
              reports("race", "before it is known to be initialised"));
  // On an H100 such an arrival can land after its block has gone, which faults.
  EXPECT_THAT(pipeline().with("sync_cluster();  // end", "meet_cluster();").report(),
              reports("missing wait", "barrier_arrive_at"));
}

TEST(EmulatedHopper, ABulkStoreOverrunsARowThatEndsWithinSixteenBytes) {
  HandKernel kernel = pipeline();
  kernel.maps[2].extents[0] = 55;
  EXPECT_THAT(kernel.report(), reports("out of bounds", "whole units of 16 bytes"));
}

TEST(EmulatedHopper, CatchesWrongCounts) {
  EXPECT_THAT(pipeline().with("&empty[t], 2", "&empty[t], 3").report(), reports("deadlock", "2 of 3 arrivals"));
  EXPECT_THAT(pipeline().with("&empty[t], 2", "&empty[t], 1").report(), testing::StartsWith("emulator: "));
  EXPECT_THAT(pipeline().with("2], 16384", "2], 16400").report(), reports("deadlock", "16384 of 16400 bytes"));
  EXPECT_THAT(pipeline().with("2], 16384", "2], 8192").report(), reports("wrong barrier count", "expecting 8192"));
  EXPECT_THAT(pipeline().with("(1, 128)", "(1, 160)").report(), reports("deadlock", "only 4 of 5 warps"));
}

/// One 64 x 64 x 64 product. Each operand arrives as boxes of 64 rows, side by side, that are one swizzle wide.
HandKernel swizzled_product(int swizzle, bool transposed) {
  const int width = std::max(swizzle, 16);
  const int box = 64 * width;
  const bool swapped = transposed && swizzle == 0;
  HandKernel kernel{
      .body = fmt::format(R"(
    constexpr i32 width = {}, box = 64 * width, transposed = {:d};
    u8* tiles = shared_array<u8>(0, 16384);
    i64* full = shared_array<i64>(16384, 1);
    if (t == 0) {{
      barrier_init(full, 1);
      barrier_expect(full, 16384);
      for (i32 i = 0; i < 128 / width; ++i) {{
        bulk_load(&tiles[i * box], ma, full, i * width / 2, 0);
        bulk_load(&tiles[8192 + i * box], mb, full, i * width / 2, 0);
      }}
    }}
    sync_block();
    barrier_wait(full, 0);
    f32 acc[32];
    wgmma_fence();
    for (i32 k = 0; k < 64; k += 16) {{
      const i32 at = transposed ? k * width : 2 * k / width * box + 2 * k % width;
      const i64 descriptor = matrix_descriptor<{}, {}, {}>(&tiles[at]);
      wgmma_m64n64k16_f16<transposed, transposed>(acc, descriptor, descriptor + 8192 / 16, k > 0);
    }}
    wgmma_commit();
    wgmma_wait<0>();
    for (i32 i = 0; i < 32; ++i) c[(t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * 64 + i / 4 * 8 + t % 4 * 2 + i % 2] = acc[i];)",
                          width, transposed, swapped ? 8 * width : box, swapped ? box : 8 * width, swizzle),
      .shape = {.block = {128, 1, 1}, .shared_bytes = 16392},
      .a = small_integers(Type::f16, 64, 64, 3),
      .b = small_integers(Type::f16, 64, 64, 4),
      .c = make_array(Type::f32, {64, 64})};
  kernel.maps = {map_of(kernel.a, 64, width / 2, swizzle), map_of(kernel.b, 64, width / 2, swizzle)};
  return kernel;
}

TEST(EmulatedHopper, ReadsBothOrdersInEverySwizzle) {
  for (const int swizzle : {0, 32, 64, 128}) {
    for (const bool transposed : {false, true}) {
      const HandKernel kernel = swizzled_product(swizzle, transposed);
      kernel.run();
      EXPECT_EQ(values_of(kernel.c), product_of(kernel.a, kernel.b, transposed)) << swizzle << " " << transposed;
    }
  }
}

TEST(EmulatedHopper, BoxesStepAndFillWithZeros) {
  HandKernel kernel{.body = R"(
    f32* tile = shared_array<f32>(0, 24);
    i64* full = shared_array<i64>(128, 1);
    barrier_init(full, 1);
    barrier_expect(full, 96);
    bulk_load(tile, ma, full, -4, -1);
    barrier_wait(full, 0);
    for (i32 i = 0; i < 24; ++i) c[i] = tile[i];)",
                    .shape = {.shared_bytes = 136},
                    .a = small_integers(Type::f32, 4, 4, 5),
                    .c = make_array(Type::f32, {24})};
  kernel.maps = {map_of(kernel.a, 6, 8, 0)};
  kernel.maps[0].steps[1] = 2;
  kernel.run();
  const std::vector<double> a = values_of(kernel.a);
  std::vector<double> expected(24);
  std::copy_n(a.begin() + 4, 4, expected.begin() + 12);
  std::copy_n(a.begin() + 12, 4, expected.begin() + 20);
  EXPECT_EQ(values_of(kernel.c), expected);
  EXPECT_THAT(kernel.with("-4, -1", "1, 0").report(), reports("misaligned access", "element 1"));
}

TEST(EmulatedHopper, RefusesTheTensorMapsThatTheDriverDoes) {
  const Array matrix = make_array(Type::f16, {512, 72});
  const auto encode = [&](const TensorMapShape& shape, int offset = 0) {
    emulator_device().encode_tensor_map(shape, static_cast<std::byte*>(matrix.tensor.data) + offset);
  };
  EXPECT_NO_THROW(encode(map_of(matrix, 256, 64, 128)));
  EXPECT_THROW(encode(map_of(matrix, 256, 64, 128), 8), Error);
  EXPECT_THROW(encode(map_of(matrix, 257, 64, 128)), Error);
  EXPECT_THROW(encode(map_of(matrix, 8, 64, 64)), Error);
  EXPECT_THROW(encode(map_of(matrix, 8, 4, 0)), Error);
  EXPECT_THROW(encode(map_of(make_array(Type::f16, {8, 68}), 8, 8, 0)), Error);
  EXPECT_THROW(encode(map_of(make_array(Type::f16, {0, 64}), 8, 8, 0)), Error);
}

TEST(EmulatedHopper, ChecksTheRegisterBudget) {
  const HandKernel kernel{.body = "if (t < 128) shrink_registers<40>(); else grow_registers<232>();",
                          .shape = {.block = {384, 1, 1}}};
  EXPECT_EQ(kernel.report(), "");
  EXPECT_THAT(kernel.with("232", "240").report(), reports("deadlock", "start with 168 registers"));
}

TEST(EmulatedHopper, ADependentLaunchMustWaitBeforeItReads) {
  const HandKernel kernel{.body = "if (t == 0) wait_for_previous_kernel();\nsync_block();\nc[t] = a[t];",
                          .shape = {.block = {64, 1, 1}, .dependent = true}};
  EXPECT_EQ(kernel.report(), "");
  EXPECT_THAT(kernel.with("sync_block();", "").report(), reports("missing wait", "previous kernel"));
}

}  // namespace
}  // namespace warploom
