#include "ir/simplify.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "ir/evaluate.h"
#include "ir/print.h"

namespace warploom {
namespace {

const Expr x = variable("x", Type::i32);
const Expr y = variable("y", Type::i32);

TEST(Simplify, CancelsTerms) { EXPECT_EQ(print(simplify((x + y * 2) * 3 - x * 3 + 1)), print(y * 6 + 1)); }

TEST(Simplify, SplitsAndJoinsDigits) {
  const Ranges ranges = {{"x", {0, 1000}}, {"y", {0, 7}}};
  EXPECT_EQ(print(simplify(udiv(x * 8 + y, 8), ranges)), "x");
  EXPECT_EQ(print(simplify(umod(x * 8 + y, 8), ranges)), "y");
  EXPECT_EQ(print(simplify(udiv(x * 8 + y, 16), ranges)), print(udiv(x, 2)));
  EXPECT_EQ(print(simplify(umod(udiv(x, 4), 8) * 4 + umod(x, 4), ranges)), print(umod(x, 32)));
}

TEST(Simplify, KeepsAComparisonWhoseSidesMayWrap) {
  EXPECT_EQ(simplify(less(x, x + 1))->op, Op::less);
  EXPECT_EQ(as_integer(simplify(less(x, x + 1), {{"x", {0, 100}}})), 1);
}

Expr random_expr(std::mt19937& random, int depth) {
  constexpr auto numbers = std::to_array<std::int64_t>({0, 1, 2, 3, 4, 8, 16, -1, -4, 1 << 30});
  constexpr auto ops = std::to_array({Op::add, Op::add, Op::sub, Op::mul, Op::mul, Op::floor_div, Op::floor_mod,
                                      Op::min, Op::max, Op::bit_and, Op::bit_xor});
  const Expr number = numbers.at(random() % numbers.size());
  if (depth == 0) return std::array{x, y, variable("z"), number}.at(random() % 4);
  const Expr a = random_expr(random, depth - 1);
  const Expr b = random() % 2 == 0 ? number : random_expr(random, depth - 1);
  switch (random() % 12) {
    case 0: return select(binary(std::array{Op::less, Op::less_equal, Op::equal}.at(random() % 3), a, b), a + 1, b);
    case 1: return cast(random() % 2 == 0 ? Type::i32 : Type::i64, a);
    default: return binary(ops.at(random() % ops.size()), a, b);
  }
}

TEST(Simplify, KeepsEveryValueAndStaysInItsRange) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const Ranges ranges = {{"x", {0, 64, 4}}, {"y", {-3, 3}}};
  for (int trial = 0; trial < 4000; ++trial) {
    const Expr before = random_expr(random, 1 + trial % 4);
    const Expr after = simplify(before, ranges);
    const Range range = range_of(before, ranges);
    for (int point = 0; point < 6; ++point) {
      const auto draw = [&](std::uint32_t count) { return static_cast<std::int64_t>(random() % count); };
      const Integers values = {{"x", draw(17) * 4}, {"y", draw(7) - 3}, {"z", (draw(9) - 4) * (1LL << draw(60))}};
      const std::int64_t value = evaluate(before, values).value();
      ASSERT_EQ(evaluate(after, values), value) << print(before) << " became " << print(after);
      ASSERT_TRUE(value >= range.low - 1 + (range.low != -Range::unbounded ? 1 : 0) && value <= range.high &&
                  (range.multiple == 0 ? value : value % range.multiple) == 0)
          << print(before);
    }
  }
}

}  // namespace
}  // namespace warploom
