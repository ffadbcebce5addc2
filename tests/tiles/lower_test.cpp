#include "lower/lower.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "frontend/parse.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// A launch of 128 threads over two 64 x K operands, with `body` after the declarations.
Kernel lowered(const std::string& target, const std::string& body) {
  const std::string text = fmt::format(R"(
    ir tiles target {}
    sizes K
    kernel f(x: bf16[64, K] strides [K, 1] aligned 16) -> (y: f32[64, 64] strides [64, 1] aligned 16) {{
      check 64 <= K and K < 65536 and K % 64 == 0 "K"
      launch f grid (1, 1, 1) block (128, 1, 1) axes (m 64, n 64, k 64) {{
        decl acc: f32[64, 64]
        decl xs: bf16[64, 64] shared
        decl ws: bf16[64, 64] shared
        map acc[m, n] = 0.0
        {}
        copy y[m, n] <- acc[m, n]
      }}
    }})",
                                       target, body);
  return lower(parse(text).front(), target_named(target));
}

/// The kernel's waits, barriers and fences in the order of its text, with what they guard.
std::string protocol_of(const Kernel& kernel) {
  std::vector<std::string> calls;
  visit(kernel.body, [&](const Stmt& stmt) {
    const auto* effect = as<Call>(stmt);
    if (effect == nullptr) return;
    std::string name = effect->call->name;
    if (name.starts_with("wgmma_m") || name.starts_with("mma_sync")) name = "mma";
    if (name == "wgmma_wait" || name == "copy_async_wait") name += std::to_string(effect->call->constants[0]);
    if (calls.empty() || calls.back() != name) calls.push_back(name);
  });
  return fmt::format("{}", fmt::join(calls, " "));
}

constexpr const char* bulk_loop = R"(
  for s: i32 in 0..udiv(i32(K), 64) {{
    copy xs[m, k] <- x[m, s * 64 + k] bulk depth 3 ahead
    copy ws[n, k] <- x[n, s * 64 + k] bulk depth 3 ahead
    mma acc[m, n] += xs[m, k] * ws[n, k] atom wgmma_m64n64k16_bf16 warps 4 x 1
    {}
  }})";

TEST(LowerTiles, KeepsOneProductInFlightByReleasingItsSlotLate) {
  EXPECT_THAT(protocol_of(lowered("sm_90", fmt::format(bulk_loop, ""))),
              testing::HasSubstr("barrier_wait wgmma_fence mma wgmma_commit wgmma_wait1 barrier_arrive "
                                 "wgmma_wait0 pin_registers barrier_arrive"));
}

TEST(LowerTiles, ReleasesASlotAtTheWaitThatALaterReaderOfTheSumNeeds) {
  const std::string protocol = protocol_of(lowered("sm_90", fmt::format(bulk_loop, "map acc[m, n] = acc[m, n] * 0.5")));
  EXPECT_THAT(protocol, testing::HasSubstr("mma wgmma_commit wgmma_wait0 pin_registers barrier_arrive"));
  EXPECT_THAT(protocol, testing::Not(testing::HasSubstr("wgmma_wait1")));
}

TEST(LowerTiles, FencesOrdinaryWritesThatTheMatrixUnitReads) {
  const Kernel kernel = lowered("sm_90", R"(
    copy xs[m, k] <- x[m, k]
    copy ws[n, k] <- x[n, k]
    mma acc[m, n] += xs[m, k] * ws[n, k] atom wgmma_m64n64k16_bf16 warps 4 x 1)");
  EXPECT_THAT(protocol_of(kernel), testing::StartsWith("copy_bytes fence_async_proxy sync_block wgmma_fence mma"));
}

TEST(LowerTiles, LeavesAllButTheOldestCopiesInFlightBehindOneBarrier) {
  const Kernel kernel = lowered("sm_80", R"(
    for s: i32 in 0..udiv(i32(K), 64) {
      copy xs[m, k] <- x[m, s * 64 + k] async depth 4 ahead
      copy ws[n, k] <- x[n, s * 64 + k] async depth 4 ahead
      decl a: bf16[64, 64]
      decl b: bf16[64, 64]
      copy a[m, k] <- xs[m, k]
      copy b[n, k] <- ws[n, k]
      mma acc[m, n] += a[m, k] * b[n, k] atom mma_sync_m16n8k16_bf16 warps 2 x 2
    })");
  EXPECT_THAT(protocol_of(kernel),
              testing::StartsWith("copy_async copy_async_commit copy_async_wait2 sync_block "
                                  "load_matrices mma copy_async copy_async_commit copy_async_wait2"));
}

TEST(LowerTiles, RefusesABulkCopyOfAMisalignedView) {
  EXPECT_THAT(
      [] {
        lowered("sm_90", R"(
                copy xs[m, k] <- x[m, k + 1] bulk
                copy ws[n, k] <- x[n, k] bulk
                mma acc[m, n] += xs[m, k] * ws[n, k] atom wgmma_m64n64k16_bf16 warps 4 x 1)");
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("TMA cannot address x[m, k + 1]")));
}

}  // namespace
}  // namespace warploom
