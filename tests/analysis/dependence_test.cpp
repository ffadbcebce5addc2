#include "analysis/dependence.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <limits>

#include "analysis/analyse.h"
#include "analysis/harness.h"
#include "analysis/integer_sets.h"
#include "ir/print.h"

namespace warploom {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

Block marked(const std::string& body) {
  Kernel kernel =
      kernel_of("kernel k(ids: i32[N], inout a: i32[N], inout b: i32[N], inout c: i32[N, N]) {\n" + body + "}");
  mark_loops(kernel.body, premises_of(kernel));
  return kernel.body;
}

TEST(Dependence, MarksEachLoop) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"for i in 0..N { a[i] = a[i] + b[i] }", "i:map"},
      {"for i in 0..N - 1 { a[i + 1] = 1; a[i] = 2 }", "i:sequential"},
      {"for i in 1..N step 2 { a[i] = a[i - 1] }", "i:map"},
      {"for i in 0..N // 2 { a[i] = a[N - 1 - i] }", "i:map"},
      {"for i in 0..N { a[i] = a[N - 1 - i] }", "i:sequential"},
      {"for i in 0..N { a[ids[i]] = i }", "i:sequential"},
      {"for i in 0..N { a[ids[i]] += b[i] }", "i:reduction"},
      {"for i in 0..N { a[0] += b[i]; a[0] max= 1 }", "i:sequential"},
      {"for i in 0..N { a[0] += 1; b[i] = a[0] }", "i:sequential"},
      {"for i in 0..N { if i == 3 { a[0] = b[i] } }", "i:map"},
      {"for i in 0..N { if b[i] == 3 { a[0] = i } }", "i:sequential"},
      {"for i in 0..N { var t: i32; t = a[i]; b[i] = t }", "i:map"},
      {"for i in 0..N { for j in 0..i { c[i, j] = c[j, i] } }", "i:map(j:map)"},
      {"for i in 0..N { for j in 0..i { a[i] += a[j] } }", "i:sequential(j:reduction)"},
      {"for i in 0..N { a[a[0] + i] = 1 }", "i:sequential"},
  };
  for (const auto& [body, kinds] : cases) EXPECT_EQ(outline_of(marked(body)), kinds) << body;
}

TEST(Dependence, ASequentialLoopNamesBothAccesses) {
  const Block body = marked("for i in 1..N {\nb[i] = a[i - 1]\na[i] = 1 }");
  EXPECT_THAT(as<For>(body.front())->reason,
              AllOf(HasSubstr("the read of a[i - 1] at k.loom:3"), HasSubstr("the write to a[i] at k.loom:4")));
}

TEST(Dependence, LoopsFuseUnlessTheSecondNeedsALaterIteration) {
  const Block behind = marked("for i in 1..N { a[i] = 1 }; for j in 1..N { b[j] = a[j - 1] }");
  EXPECT_TRUE(may_fuse(behind[0], behind[1]));
  const Block ahead = marked("for i in 0..N - 1 { a[i] = 1 }; for j in 0..N - 1 { b[j] = a[j + 1] }");
  EXPECT_FALSE(may_fuse(ahead[0], ahead[1]));
}

TEST(Dependence, ALoopWithTooManyAccessesToCompareStaysInOrder) {
  std::string body = "for i in 0..N {\n";
  for (int offset = 0; offset < 40; ++offset) body += fmt::format("a[40 * i + {}] = 1\n", offset);
  const Block loops = marked(body + "}");
  EXPECT_EQ(outline_of(loops), "i:sequential");
  EXPECT_THAT(as<For>(loops.front())->reason, HasSubstr("limit on analysis effort"));
}

TEST(IntegerSets, GiveUpOnAHardQuestion) {
  std::vector<Expr> conditions;
  Expr sum = constant(Type::i64, 0);
  for (int item = 0; item < 40; ++item) {
    const Expr taken = variable(fmt::format("x{}", item));
    conditions.push_back(binary(Op::logical_or, equal(taken, 0), equal(taken, 1)));
    sum = sum + taken * (100'003 * item * item + 7);
  }
  conditions.push_back(equal(sum, 123'456'789));
  EXPECT_EQ(may_hold(conditions), Verdict::too_hard);
  EXPECT_EQ(may_hold({less(sum, sum)}), Verdict::never);
}

TEST(SizesToFix, AreThoseThatScaleAnIndex) {
  EXPECT_THAT(sizes_to_fix(kernel_of("kernel k(x: f32[L], s: i64, t: i64, u: i64) -> (y: f32[R, C]) {"
                                     "for r in 0..R step t { for c in 0..C { y[r, c] = x[r * C + c // s + u] } } }")),
              ElementsAre("C", "s", "t"));
  EXPECT_THAT(
      sizes_to_fix(kernel_of("kernel k(x: f32[N], ids: i32[M]) -> (y: f32[M]) { y[i] = x[ids[i] % N] * (i * M) }")),
      IsEmpty());
}

TEST(Bounds, AProvenAccessCostsNothing) {
  const Kernel kernel = analysed(
      "kernel k(x: f32[N], t: f32[256], b: u8[N]) -> (y: f32[N]) {"
      "y[i] = pad(x[i + 1], 0) + x[N - 1 - i] + x[i // 2] + t[i & 255] + t[b[i] % 256] }");
  EXPECT_THAT(print(kernel), AllOf(Not(HasSubstr("check")), Not(HasSubstr("fault"))));
}

TEST(Bounds, ACheckRefusesExactlyTheSizesThatGoOutside) {
  const Kernel kernel = analysed("kernel k(x: f32[M], z: f32[N]) -> (y: f32[N]) {\n  y[i] = x[2 * i + 1] }");
  for (std::int64_t m = 0; m < 6; ++m) {
    for (std::int64_t n = 0; n < 4; ++n) EXPECT_EQ(run(kernel, {{"M", m}, {"N", n}}).error.empty(), 2 * n <= m);
  }
  EXPECT_THAT(run(kernel, {{"M", 3}, {"N", 2}}).error,
              AllOf(HasSubstr("k.loom:2"), HasSubstr("x[i * 2 + 1] is out of bounds: x has the shape [M]")));
}

TEST(Bounds, AnOffsetCannotWrapItsCheck) {
  const Kernel kernel = analysed("kernel k(x: f32[N], at: i64) -> (y: f32[4]) { y[i] = x[i + at] }");
  EXPECT_EQ(run(kernel, {{"N", 9}, {"at", 5}}).error, "");
  EXPECT_THAT(run(kernel, {{"N", 9}, {"at", std::numeric_limits<std::int64_t>::max()}}).error, HasSubstr("too large"));
}

TEST(Bounds, DataIsGuardedWhereItIsUsed) {
  for (const char* body :
       {"y[i] = x[ids[i]]", "for i in 0..M { y[ids[i] * 5] = 1 }", "for i in 0..M { if ids[i] > 0 { y[i] = x[i] } }"}) {
    const Kernel kernel = analysed(fmt::format("kernel k(x: f32[N], ids: i32[M]) -> (y: f32[M]) {{ {} }}", body));
    EXPECT_EQ(run(kernel, {{"N", 20}, {"M", 20}}).error, "") << body;
    EXPECT_THAT(run(kernel, {{"N", 2}, {"M", 9}}).error, HasSubstr(kernel.faults.at(0))) << body;
  }
}

TEST(Bounds, NothingMovesOutOfAnEmptyLoopIntoAnAccessOutOfBounds) {
  expect_same_meaning(
      "kernel k(a: f32[M, K], b: f32[K, N], s: f32[P], inout c: f32[P, P]) {"
      "for i in 0..M { for j in 0..N { for k in 0..K { c[i, j] += s[j] * a[i, k] * b[k, j] } } } }",
      {{"M", 3}, {"N", 3}, {"K", 0}, {"P", 1}});
}

}  // namespace
}  // namespace warploom
