#include "ir/evaluate.h"

#include <gtest/gtest.h>

namespace warploom {
namespace {

TEST(Evaluate, DivisionFloorsAndIsZeroForADivisorOfZero) {
  const Expr x = variable("x");
  const Expr y = variable("y");
  EXPECT_EQ(evaluate(binary(Op::floor_div, x, y), {{"x", -7}, {"y", 2}}), -4);
  EXPECT_EQ(evaluate(binary(Op::floor_mod, x, y), {{"x", -7}, {"y", 2}}), 1);
  EXPECT_EQ(evaluate(binary(Op::floor_div, x, y), {{"x", 7}, {"y", 0}}), 0);
  EXPECT_EQ(evaluate(binary(Op::floor_mod, x, y), {{"x", 7}, {"y", 0}}), 0);
}

TEST(Evaluate, WrapsAtTheWidthOfTheType) {
  EXPECT_EQ(evaluate(variable("x", Type::i32) + 1, {{"x", 2147483647}}), -2147483648LL);
  EXPECT_EQ(evaluate(variable("x") + 1, {{"x", 2147483647}}), 2147483648LL);
}

TEST(Evaluate, IsEmptyWhenItNeedsMemoryOrAnUnknownVariable) {
  EXPECT_EQ(evaluate(variable("x") + 1, {}), std::nullopt);
  EXPECT_EQ(evaluate(load("a", Type::i32, {0}), {}), std::nullopt);
}

}  // namespace
}  // namespace warploom
