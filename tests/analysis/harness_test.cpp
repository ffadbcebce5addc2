#include "analysis/harness.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>

#include "analysis/analyse.h"
#include "analysis/loop_forms.h"
#include "frontend/parse.h"
#include "ir/names.h"
#include "ir/number.h"
#include "ir/print.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "sim/interpreter.h"
#include "support/values.h"

namespace warploom {

Kernel kernel_of(const std::string& text) { return parse(text, "k.loom").front(); }

Kernel analysed(const std::string& text) {
  Kernel kernel = analyse(kernel_of(text));
  verify(kernel);
  return kernel;
}

Outcome run(const Kernel& kernel, const Integers& sizes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): both sides need the same inputs.
  std::vector<Array> arrays;
  std::vector<Argument> arguments;
  for (const auto& [buffer, passing, span, complex] : kernel.parameters) {
    if (passing == Passing::value) {
      arguments.push_back(is_float(buffer.type) ? Argument(2.0) : Argument(sizes.at(buffer.name)));
      continue;
    }
    Extents shape;
    for (const Expr& extent : buffer.shape) shape.push_back(std::max<std::int64_t>(*evaluate(extent, sizes), 0));
    arrays.push_back(make_array(buffer.type, shape));
    const Type type = buffer.type;
    const int offset = passing == Passing::out ? 50 : 0;
    for_each_element(arrays.back().tensor, [&](std::byte* element) {
      const auto value = static_cast<std::int64_t>(random() % 4) + offset;
      is_float(type) ? write_real(type, element, static_cast<double>(value - 1)) : write_integer(type, element, value);
    });
    arguments.emplace_back(arrays.back().tensor);
  }
  Outcome outcome;
  try {
    interpret(kernel, arguments, sizes);
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  for (const Array& array : arrays) outcome.arrays.push_back(values_of(array));
  return outcome;
}

Kernel with_parallel_loops_reversed(Kernel kernel) {
  kernel.body = rewrite(kernel.body, [](Stmt stmt) {
    auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->kind != LoopKind::sequential && as_integer(loop->step)) {
      const Expr last = loop->begin + (trip_count(*loop) - 1) * loop->step;
      loop->end = loop->begin - loop->step;
      loop->begin = last;
      loop->step = constant(loop->step->type, -loop->step->integer);
    }
    return Block{stmt};
  });
  return kernel;
}

void expect_same_meaning(const std::string& text, const Integers& sizes) {
  const Outcome expected = run(kernel_of(text), sizes);
  ASSERT_EQ(expected.error, "") << text;
  const Kernel kernel = analysed(text);
  for (const Kernel& variant : {kernel, with_parallel_loops_reversed(kernel)}) {
    const Outcome actual = run(variant, sizes);
    ASSERT_EQ(actual.error, "") << text << print(variant);
    for (std::size_t array = 0; array < expected.arrays.size(); ++array) {
      ASSERT_THAT(actual.arrays[array],
                  testing::Pointwise(testing::NanSensitiveDoubleNear(1e-4), expected.arrays[array]))
          << text << print(variant);
    }
  }
}

std::string outline_of(const Block& block) {
  std::string text;
  for (const Stmt& stmt : block) {
    std::string inner;
    for (const Block* each : blocks_of(stmt)) inner += outline_of(*each);
    if (const auto* loop = as<For>(stmt)) {
      inner = inner.empty() ? "" : fmt::format("({})", inner);
      inner = fmt::format("{}:{}{}", loop->index->name, spelling(loop->kind), inner);
    }
    text += (text.empty() || inner.empty() ? "" : " ") + inner;
  }
  return text;
}

TEST(Harness, ReversingALoopThatIsWronglyMarkedChangesTheResult) {
  Kernel kernel = kernel_of("kernel k(inout a: i32[N]) { for i in 1..N { a[i] = a[i - 1] + 1 } }");
  as<For>(kernel.body.front())->kind = LoopKind::map;
  EXPECT_NE(run(kernel, {{"N", 8}}).arrays, run(with_parallel_loops_reversed(kernel), {{"N", 8}}).arrays);
}

}  // namespace warploom
