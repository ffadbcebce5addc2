#include "runtime/staging.h"

#include <gmock/gmock.h>

#include "api/example.h"
#include "frontend/parse.h"
#include "ir/number.h"

namespace warploom {
namespace {

std::vector<double> values_of(const Argument& argument) {
  const auto& tensor = std::get<Tensor>(argument);
  std::vector<double> values;
  for_each_element(tensor, [&](const std::byte* element) { values.push_back(read_real(tensor.type, element)); });
  return values;
}

TEST(Staging, RestoringLeavesNothingOfAnEarlierCall) {
  const Kernel kernel = parse("kernel k(inout a: f32[N]) -> (b: f32[N]) { a[i] += 1; b[i] = a[i] }").front();
  Problem problem = {.sizes = {{"N", 5}}};
  problem.arrays["a"].strides = {-2};
  problem.arrays["a"].address_alignment = 4;
  HostArguments before;
  fill_missing(kernel, problem, 0, before);
  Staging staging(cpu_device(), kernel, before.arguments, nullptr, Staging::Layouts::exact);
  for (const Argument& argument : staging.arguments()) {
    for_each_element(std::get<Tensor>(argument), [](std::byte* element) { write_real(Type::f32, element, 7); });
  }

  staging.restore(before.arguments);
  EXPECT_EQ(values_of(staging.arguments()[0]), values_of(before.arguments[0]));
  EXPECT_THAT(values_of(staging.arguments()[1]), testing::Each(testing::IsNan()));
}

}  // namespace
}  // namespace warploom
