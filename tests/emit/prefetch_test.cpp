#include "lower/prefetch.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "frontend/parse.h"
#include "ir/print.h"

namespace warploom {
namespace {

Kernel with_body(const std::string& body) {
  return parse(fmt::format(R"(ir threads target gfx942
    sizes N
    kernel k(x: f32[N], at: i32[N], inout y: f32[N]) {{
      launch k grid (1, 1, 1) block (64, 1, 1) {{
        decl next: f32[4]
        {}
      }}
    }})",
                           body))
      .at(0);
}

void expect_becomes(const std::string& before, const std::string& after, const std::string& target = "gfx942") {
  EXPECT_EQ(print(keep_loads_in_flight(with_body(before), target_named(target))), print(with_body(after)));
}

TEST(KeepLoadsInFlight, RemovesTheBranchOfAMaskedLoad) {
  const std::string masked = "if 3 < N { @copy_bytes<16>(&next[0], &x[0]) } else { @zero_bytes<16>(&next[0]) }";
  expect_becomes(masked, "@copy_or_zero<16>(&next[0], &x[0], 3 < N)");
  expect_becomes(masked, masked, "sm_80");
}

TEST(KeepLoadsInFlight, KeepsABranchThatGuardsAnIndex) {
  const std::string gather = "if 3 < N { @copy_bytes<16>(&next[0], &x[at[3]]) } else { @zero_bytes<16>(&next[0]) }";
  expect_becomes(gather, gather);
}

TEST(KeepLoadsInFlight, LightensOnlyBarriersThatNoWrittenArrayPrecedes) {
  const std::string rest = "\nfor i in 0..N {\n@sync_block()\ny[i] = y[0]\n}\n@sync_block()";
  expect_becomes("for i in 0..N {\nnext[0] = x[i]\n@sync_block()\n}" + rest,
                 "for i in 0..N {\nnext[0] = x[i]\n@sync_shared()\n}" + rest);
}

}  // namespace
}  // namespace warploom
