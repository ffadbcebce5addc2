// The forms that later passes rely on. What programs mean is tested in tests/python/test_language.py.

#include <gmock/gmock.h>

#include "frontend/parse.h"
#include "ir/print.h"

namespace warploom {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr auto signature = "kernel k(x: bf16[M, K], inout c: bf16[M, K]) -> (y: f32[M]) {\n";

std::string loops_of(const std::string& body) { return print(parse(signature + body + "\n}").at(0).body); }

std::string reprinted(const std::string& body) {
  return print(parse(std::string("ir loops\nsizes M, K\n") + signature + body + "\n}").at(0).body);
}

TEST(Elaborate, AReductionIsAnAccumulatorAndEveryConversionACast) {
  EXPECT_EQ(loops_of("y[i] = sum(x[i, k] * c[i, k] for k)"), reprinted(R"(
    for i in 0..M {
      decl acc: f32[]
      acc[] = 0.0
      for k in 0..K { acc[] += f32(x[i, k]) * f32(c[i, k]) }
      y[i] = acc[]
    })"));
}

TEST(Elaborate, PadKeepsTheNarrowTypeAndTestsOnlyWhatMayFail) {
  EXPECT_EQ(loops_of("y[i] = pad(x[i, i - 1], 0)"), reprinted(R"(
    for i in 0..M { y[i] = f32(x[i, i - 1] if 0 <= i - 1 and i - 1 < K else 0.0) })"));
}

TEST(Elaborate, ANarrowArrayIsHeldWideAsDeepAsItsSubscriptsAllow) {
  EXPECT_EQ(loops_of("y[i] = 0; for i in 0..M { for j in 0..K { for k in 0..K { c[i, j] += x[i, k] } } }"),
            reprinted(R"(
    for i in 0..M { y[i] = 0.0 }
    for i in 0..M {
      for j in 0..K {
        decl c_wide: f32[]
        c_wide[] = f32(c[i, j])
        for k in 0..K { c_wide[] += f32(x[i, k]) }
        c[i, j] = bf16(c_wide[])
      }
    })"));
}

TEST(Elaborate, AResultIsZeroedUnlessItsFirstUseOverwritesIt) {
  EXPECT_THAT(loops_of("for i in 1..M { y[i] = 1 }"), HasSubstr("= 0.0"));
  EXPECT_THAT(loops_of("for i in 0..M { if i > 0 { y[i] = 1 } }"), HasSubstr("= 0.0"));
  EXPECT_THAT(loops_of("for i in 0..M { y[i] = 1; y[i] += y[M - 1] }"), HasSubstr("= 0.0"));
  EXPECT_THAT(loops_of("for i in 0..M { y[i] = 1; for k in 0..K { y[i] += 2 } }"), Not(HasSubstr("= 0.0")));
}

TEST(Elaborate, OnlyAReadOfOtherElementsCostsATemporary) {
  EXPECT_THAT(loops_of("c[i, j] = c[i, 0]"), HasSubstr("decl"));
  EXPECT_THAT(loops_of("c[i, j] = c[i, j] * 2"), Not(HasSubstr("decl")));
  EXPECT_THAT(loops_of("for i in 1..M { c[i, j] = c[i - 1, K - 1 - j] }"), Not(HasSubstr("decl")));
}

TEST(Elaborate, AReductionIsGuardedOnlyIfItsConditionMayKeepItInBounds) {
  EXPECT_THAT(loops_of("y[i] = sum(x[i + 1, k] for k) if i + 1 < M else 0"), HasSubstr("if i + 1 < M {"));
  EXPECT_THAT(loops_of("y[i] = sum(x[i, k] for k) if i + 1 < M else 0"), Not(HasSubstr("if i + 1 < M {")));
}

}  // namespace
}  // namespace warploom
