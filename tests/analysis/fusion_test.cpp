#include <gmock/gmock.h>

#include "analysis/harness.h"
#include "ir/print.h"

namespace warploom {
namespace {

using testing::HasSubstr;
using testing::Not;

/// Checks too that analysis kept the meaning.
Block body_of(const std::string& body, const std::string& results = "y: f32[R, C]") {
  const std::string text = "kernel k(x: f32[R, C], inout z: f32[R, C]) -> (" + results + ") {\n" + body + "\n}";
  expect_same_meaning(text, {{"R", 4}, {"C", 5}});
  return analysed(text).body;
}

TEST(Fusion, SoftmaxIsOneNestHoweverItIsWritten) {
  for (const char* body :
       {"let top[r] = max(x[r, c] for c); let e[r, c] = exp(x[r, c] - top[r])\n"
        "let total[r] = sum(e[r, c] for c); y[r, c] = e[r, c] / total[r]",
        "y[r, c] = exp(x[r, c] - max(x[r, k] for k)) / sum(exp(x[r, k] - max(x[r, l] for l)) for k)"}) {
    const Block nests = body_of(body);
    EXPECT_THAT(outline_of(nests), testing::MatchesRegex(R"(r:map\([ckl]:reduction [ck]:reduction c:map\))"));
    EXPECT_THAT(print(nests), Not(HasSubstr("global")));
  }
}

TEST(Fusion, IndependentReductionsShareAPass) {
  EXPECT_EQ(outline_of(body_of("y[r] = sum(x[r, c] for c); w[r] = max(x[r, c] for c)", "y: f32[R], w: f32[R]")),
            "r:map(c:reduction)");
  EXPECT_EQ(outline_of(body_of("y = sum(x[r, c] for r, c); w = max(x[r, c] for r, c)", "y: f32, w: f32")),
            "r:reduction(c:reduction)");
}

TEST(Fusion, AnUpdateInPlaceNeedsACopyOnlyIfItReadsOtherElements) {
  EXPECT_THAT(print(body_of("z[r, c] = z[r, c] * 2")), Not(HasSubstr("global")));
  EXPECT_THAT(print(body_of("z[r, c] = pad(z[r - 1, c], 0)")), HasSubstr("global"));
}

TEST(Fusion, ASmallNestDoesNotNarrowALargeOne) {
  EXPECT_EQ(outline_of(body_of("w[r] = exp(x[r, 0]); y[r, c] = x[r, c] * w[r]", "y: f32[R, C], w: f32[R]")),
            "r:map r:map(c:map)");
}

TEST(Fusion, ARecurrenceGoesInsideItsParallelAxesWithItsStateInAScalar) {
  for (const char* body :
       {"var h: f32[C]; for t in 0..R { h[c] = h[c] * 2 + x[t, c]; y[t, c] = h[c] }",
        "for t in 0..R { for c in 0..C { y[t, c] = (y[t - 1, c] * 2 if t > 0 else 0) + x[t, c] } }",
        "y[0, c] = x[0, c]; for t in 1..R { for c in 0..C { y[t, c] = y[t - 1, c] * 2 + x[t, c] } }"}) {
    const Block nests = body_of(body);
    EXPECT_EQ(outline_of(nests), "c:map(t:sequential)") << print(nests);
    EXPECT_THAT(print(nests), Not(HasSubstr("global")));
  }
}

TEST(Fusion, ATimeLoopAroundAStencilStaysOutside) {
  EXPECT_THAT(outline_of(body_of("for t in 0..3 { z[r, c] = pad(z[r, c - 1], 0) + pad(z[r + 1, c], 0) }")),
              HasSubstr("t:sequential(r:map(c:map) r:map(c:map))"));
}

TEST(Fusion, AResultIsZeroedOnlyWhereNothingElseWritesIt) {
  EXPECT_THAT(print(body_of("for r in 1..R { y[r, c] = x[r - 1, c] }")),
              testing::ContainsRegex("if [a-z_0-9]+ (== 0|<= 0|< 1)"));
  EXPECT_THAT(print(body_of("for r in 0..R { for c in 0..C { if x[r, c] > 0 { y[r, C - 1 - c] = 1 } } }")),
              HasSubstr("= 0.0"));
}

TEST(Fusion, ABoundNestKeepsItsLoops) {
  EXPECT_EQ(outline_of(body_of("for r in 0..R { for c in 0..C @grid.x { z[0, c] += x[r, c] } }", "y: f32")),
            "r:reduction(c:map)");
}

}  // namespace
}  // namespace warploom
