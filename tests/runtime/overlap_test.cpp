#include "runtime/overlap.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace warploom {
namespace {

std::array<std::byte, 4096> memory;

Tensor random_view(std::mt19937& random) {
  Tensor view = {&memory[2000 + random() % 24 * 4], random() % 2 == 0 ? Type::f32 : Type::u8};
  for (std::size_t axis = random() % 4; axis > 0; --axis) {
    view.shape.push_back(static_cast<std::int64_t>(random() % 5));
    view.strides.push_back(static_cast<std::int64_t>(random() % 41) - 20);
  }
  return view;
}

std::set<std::byte*> bytes_in(const Tensor& view) {
  std::set<std::byte*> bytes;
  for_each_element(view, [&](std::byte* element) {
    for (int byte = 0; byte < bytes_of(view.type); ++byte) bytes.insert(element + byte);
  });
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20'000; ++trial) {
    const Tensor a = random_view(random);
    const Tensor b = random_view(random);
    const std::set<std::byte*> in_a = bytes_in(a);
    const bool shared = std::ranges::any_of(bytes_in(b), [&](std::byte* byte) { return in_a.contains(byte); });
    ASSERT_EQ(may_overlap(a, b), shared) << "trial " << trial;
    ASSERT_EQ(may_overlap_itself(a), in_a.size() < byte_count(a.type, a.shape)) << "trial " << trial;
  }
}

TEST(Overlap, TellsTheHalvesOfAHugeMatrixApart) {
  const Tensor left = {memory.data(), Type::f32, {4096, 1 << 20, 64}, {128 << 20, 128, 1}};
  Tensor right = left;
  right.data = &memory[256];
  EXPECT_FALSE(may_overlap(left, right));
  EXPECT_FALSE(may_overlap_itself(left));
  right.data = &memory[252];
  EXPECT_TRUE(may_overlap(left, right));
}

}  // namespace
}  // namespace warploom
