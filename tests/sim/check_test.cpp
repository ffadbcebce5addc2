#include "sim/check.h"

#include <gmock/gmock.h>

#include <cmath>

#include "frontend/parse.h"
#include "ir/number.h"
#include "sim/interpreter.h"
#include "sim/reference.h"

namespace warploom {
namespace {

/// A call on small whole numbers, in which every size is `size`.
struct Trial {
  Trial(const std::string& text, std::int64_t size) : kernel(parse(text).at(0)) {
    for (const std::string& name : kernel.sizes) sizes[name] = size;
    std::int64_t count = 0;
    for (const Parameter& parameter : kernel.parameters) {
      Extents shape;
      for (const Expr& extent : parameter.buffer.shape) shape.push_back(*evaluate(extent, sizes));
      const Array array = make_array(parameter.buffer.type, shape);
      for_each_element(array.tensor, [&](std::byte* to) { write_integer(array.tensor.type, to, ++count * 7 % 5); });
      before.emplace_back(arrays.emplace_back(array).tensor);
      after.emplace_back(arrays.emplace_back(copy_of(array.tensor)).tensor);
    }
  }

  Trial& run() {
    interpret(kernel, after, sizes);
    return *this;
  }

  void spoil(std::size_t ordinal, double value) {
    const Tensor& result = std::get<Tensor>(after.back());
    write_real(result.type, static_cast<std::byte*>(result.data) + ordinal * bytes_of(result.type), value);
  }

  Comparison last(const CheckOptions& options = {}) const {
    return check(kernel, before, after, sizes, options).back();
  }

  Kernel kernel;
  Integers sizes;
  std::vector<Array> arrays;
  std::vector<Argument> before;
  std::vector<Argument> after;
};

TEST(Check, ComputingOnDemandGivesWhatRunningInOrderDoes) {
  for (const char* body : {"y[i, j] = sum(a[i, k] * a[k, j] for k)",
                           "let t[i] = max(a[i, j] for j); a[i, j] = a[j, i] - t[j]; y[i, j] = a[i, j] + t[i]",
                           "for i in 1..N { for j in 0..N { a[i, j] += a[i - 1, j] } }; y[i, i] = a[i, 0]",
                           "for i in 0..N { var s: f64; for j in 0..N { s += a[i, j]; y[i, j] = s } }",
                           "var s: f64; for i in 0..N { s += 1; for j in 0..N { y[i, j] = s } }",
                           "for i in N - 1..-1 step -2 { for j in 0..i { y[i, j] = a[j, i]; a[j, i] = 9 } }",
                           "for i in 0..N { y[i, 0] = 1; for j in 0..N { y[j, 1] += y[i, 0] } }",
                           "for i in 0..N { for j in 0..N { y[i, j] = 2 }; if y[i, 0] > 1 { y[i, 1] = a[i, i] } }",
                           "for t in 0..3 { for i in 0..N step 2 { y[i, i64(a[i, t])] += 1 } }"}) {
    Trial trial(std::string("kernel k(inout a: f64[N, N]) -> (y: f64[N, N]) {") + body + "}", 7);
    for (const Comparison& comparison : check(trial.run().kernel, trial.before, trial.after, trial.sizes)) {
      EXPECT_EQ(comparison.error, 0) << body << ": " << describe(comparison);
      EXPECT_EQ(comparison.checked, 49);
    }
  }
}

TEST(Check, AnElementCostsOnlyWhatItNeeds) {
  const Trial trial(R"(kernel k(q: f32[N, 2]) -> (o: f32[N, 2]) {
    let s[i, j] = sum(q[i, d] * q[j, d] for d)
    let top[i] = max(s[i, j] for j)
    o[i, d] = sum(exp(s[i, j] - top[i]) * q[j, d] for j)
  })",
                    2000);
  sim::Reference reference(trial.kernel, trial.before, trial.sizes, sim::Precision::f64);
  EXPECT_GT(reference.element("o", {5, 1}).real, 0);
  EXPECT_LT(reference.stores(), 10 * 2000);
}

TEST(Check, FindsWrongElementsEvenInASample) {
  Trial trial("kernel k(x: f16[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }", 1000);
  trial.run();
  EXPECT_TRUE(trial.last().passed());
  trial.spoil(0, 3.00002);
  EXPECT_THAT(describe(trial.last()), testing::HasSubstr("over all 1000 elements: FAILED, y[0] is 3.00002"));
  for (const double wrong : {std::nan(""), 1e6}) {
    trial.run().spoil(777, wrong);
    const Comparison sampled = trial.last({.operations = 20});
    EXPECT_LT(sampled.checked, 30);
    EXPECT_FALSE(sampled.passed());
  }
}

TEST(Check, ASampleHoldsTheLargestAndTheNotFiniteOfEveryType) {
  for (const std::string type : {"f8e4m3", "f8e5m2", "bf16", "f16", "f32", "f64", "i8", "i64"}) {
    Trial trial("kernel k(x: f32[N]) -> (y: " + type + "[N]) { y[i] = x[i] - 2 }", 1000);
    EXPECT_TRUE(trial.run().last({.operations = 20}).passed()) << type;
    for (const double wrong : {96.0, -96.0, -HUGE_VAL, type[0] == 'i' ? 3 : std::nan("")}) {
      trial.run().spoil(777, wrong);
      EXPECT_THAT(trial.last({.operations = 20}).worst, testing::HasSubstr("y[777]")) << type << " " << wrong;
    }
  }
}

TEST(Check, IntegersMustBeExact) {
  Trial trial("kernel k(x: f16[N]) -> (y: i32[N]) { y[i] = 1000000 + x[i] }", 3);
  EXPECT_TRUE(trial.run().last().passed());
  trial.spoil(0, 1000003);
  EXPECT_FALSE(trial.last().passed());
}

TEST(Interpreter, AnAccessOutOfBoundsPointsAtItsStatement) {
  Trial trial("kernel k(x: i32[N]) -> (y: i32[N]) {\n  y[i] = x[x[i]]\n}", 3);
  EXPECT_THAT([&] { trial.run(); }, testing::ThrowsMessage<Error>(testing::HasSubstr(
                                        ":2:3: index 4 is out of bounds for axis 0 of 'x', whose shape is [3]")));
}

}  // namespace
}  // namespace warploom
