#include "runtime/staging.h"

#include <gmock/gmock.h>

#include "api/example.h"
#include "frontend/parse.h"
#include "ir/number.h"
#include "support/values.h"

namespace warploom {
namespace {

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
  EXPECT_EQ(values_of(std::get<Tensor>(staging.arguments()[0])), values_of(std::get<Tensor>(before.arguments[0])));
  EXPECT_THAT(values_of(std::get<Tensor>(staging.arguments()[1])), testing::Each(testing::IsNan()));
}

}  // namespace
}  // namespace warploom
