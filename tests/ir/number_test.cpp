#include "ir/number.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace warploom {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

TEST(Number, EveryNarrowPatternRoundTripsAndTiesGoToEven) {
  for (const Type type : {Type::f8e4m3, Type::f8e5m2, Type::f16, Type::bf16}) {
    for (std::uint64_t bits = 0; bits < 1ULL << (8 * bytes_of(type)); ++bits) {
      const double value = decode(type, bits);
      if (!std::isfinite(value)) continue;
      ASSERT_EQ(encode(type, value), bits) << name_of(type);
      const double next = decode(type, bits + 1);
      if (!std::isfinite(next)) continue;
      const double tie = (value + next) / 2;
      ASSERT_EQ(encode(type, tie), bits + bits % 2) << name_of(type);
      ASSERT_EQ(encode(type, std::nextafter(tie, value)), bits) << name_of(type);
      ASSERT_EQ(encode(type, std::nextafter(tie, next)), bits + 1) << name_of(type);
    }
    EXPECT_TRUE(std::isnan(decode(type, encode(type, std::nan("")))));
  }
}

TEST(Number, KnownValues) {
  EXPECT_EQ(encode(Type::f16, 1), 0x3C00U);
  EXPECT_EQ(encode(Type::bf16, -2), 0xC000U);
  EXPECT_EQ(decode(Type::f8e4m3, 0x01), 0x1p-9);
  EXPECT_EQ(decode(Type::f8e5m2, 0x7C), infinity);
  EXPECT_EQ(round_to(Type::tf32, 2049), 2048);
  EXPECT_EQ(round_to(Type::f16, 65519), 65504);
  EXPECT_EQ(encode(Type::f16, 65520), 0x7C00U);
  EXPECT_EQ(round_to(Type::f8e4m3, 1000), 448);
  EXPECT_EQ(round_to(Type::f8e5m2, -infinity), -57344);
}

TEST(Number, FloatsTruncateAndSaturate) {
  EXPECT_EQ(truncate_to(Type::i8, -2.9), -2);
  EXPECT_EQ(truncate_to(Type::i8, 300), 127);
  EXPECT_EQ(truncate_to(Type::u8, -1), 0);
  EXPECT_EQ(truncate_to(Type::i32, std::nan("")), 0);
  EXPECT_EQ(truncate_to(Type::i64, 0x1p63), std::numeric_limits<std::int64_t>::max());
}

}  // namespace
}  // namespace warploom
