#include "ir/number.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "ir/error.h"

namespace warploom {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of its bit pattern");

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A float that is narrower than `f32`.
struct Format {
  int exponent_bits;
  int fraction_bits;
  double largest;
  bool saturates;

  int lowest_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  std::uint64_t sign_bit() const { return 1ULL << (exponent_bits + fraction_bits); }
  /// The exponent of the last place of a finite `value`.
  int last_place(double value) const { return std::max(std::ilogb(value), lowest_exponent()) - fraction_bits; }
  /// The pattern of a finite magnitude that the format holds. Patterns count the magnitudes in order.
  std::uint64_t ordinal(double magnitude) const {
    const int place = last_place(magnitude);
    const auto binade = static_cast<std::uint64_t>(place + fraction_bits - lowest_exponent());
    return (binade << fraction_bits) + static_cast<std::uint64_t>(std::ldexp(magnitude, -place));
  }
};

Format format_of(Type type) {
  switch (type) {
    case Type::f8e4m3: return {4, 3, 448, true};
    case Type::f8e5m2: return {5, 2, 57344, true};
    case Type::f16: return {5, 10, 65504, false};
    case Type::bf16: return {8, 7, 0x1.FEp127, false};
    case Type::tf32: return {8, 10, 0x1.FFCp127, false};
    default: internal_error(std::string(name_of(type)) + " is not a narrow float");
  }
}

void write_bits(Type type, void* to, std::uint64_t bits) {
  std::memcpy(to, &bits, static_cast<std::size_t>(bytes_of(type)));
}

}  // namespace

double round_to(Type type, double value) {
  if (type == Type::f64 || std::isnan(value)) return value;
  if (type == Type::f32) return static_cast<float>(value);
  const Format format = format_of(type);
  if (std::isfinite(value)) {
    const int place = format.last_place(value);
    value = std::ldexp(std::nearbyint(std::ldexp(value, -place)), place);
  }
  if (std::abs(value) <= format.largest) return value;
  return std::copysign(format.saturates ? format.largest : infinity, value);
}

std::int64_t truncate_to(Type type, double value) {
  if (type == Type::boolean) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  if (type == Type::u64 && value >= 0x1p63) {
    return value >= 0x1p64 ? -1 : static_cast<std::int64_t>(static_cast<std::uint64_t>(value));
  }
  const std::int64_t signed_high = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * bytes_of(type));
  const std::int64_t high = is_unsigned(type) && type != Type::u64 ? wrap_to(type, -1) : signed_high;
  const std::int64_t low = is_unsigned(type) ? 0 : -high - 1;
  if (value >= static_cast<double>(high)) return high;
  return value <= static_cast<double>(low) ? low : static_cast<std::int64_t>(value);
}

std::int64_t wrap_to(Type type, std::int64_t value) {
  switch (type) {
    case Type::boolean: return value != 0 ? 1 : 0;
    case Type::u8: return static_cast<std::uint8_t>(value);
    case Type::i8: return static_cast<std::int8_t>(value);
    case Type::u16: return static_cast<std::uint16_t>(value);
    case Type::i16: return static_cast<std::int16_t>(value);
    case Type::i32: return static_cast<std::int32_t>(value);
    case Type::u32: return static_cast<std::uint32_t>(value);
    default: return value;
  }
}

std::uint64_t encode(Type type, double value) {
  value = round_to(type, value);
  if (type == Type::f64) return std::bit_cast<std::uint64_t>(value);
  if (type >= Type::tf32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  const Format format = format_of(type);
  const std::uint64_t sign = std::signbit(value) ? format.sign_bit() : 0;
  if (std::isnan(value)) return sign | (format.sign_bit() - 1);
  return sign | (std::isinf(value) ? format.ordinal(format.largest) + 1 : format.ordinal(std::abs(value)));
}

double decode(Type type, std::uint64_t bits) {
  if (type == Type::f64) return std::bit_cast<double>(bits);
  if (type >= Type::tf32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (type == Type::bf16) return decode(Type::f32, bits << 16U);
  const Format format = format_of(type);
  const std::uint64_t one = 1ULL << format.fraction_bits;
  const std::uint64_t fraction = bits & (one - 1);
  const auto binade = static_cast<int>((bits & (format.sign_bit() - 1)) >> format.fraction_bits);
  double magnitude = std::ldexp(static_cast<double>(binade == 0 ? fraction : one + fraction),
                                std::max(binade - 1, 0) + format.lowest_exponent() - format.fraction_bits);
  // f8e4m3 has no infinity: its only pattern past the largest value has a fraction.
  if (magnitude > format.largest) magnitude = fraction == 0 ? infinity : std::numeric_limits<double>::quiet_NaN();
  return (bits & format.sign_bit()) != 0 ? -magnitude : magnitude;
}

std::uint64_t read_bits(Type type, const void* from) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, from, static_cast<std::size_t>(bytes_of(type)));
  return bits;
}

double read_real(Type type, const void* from) {
  if (type == Type::u64) return static_cast<double>(read_bits(type, from));
  return is_float(type) ? decode(type, read_bits(type, from)) : static_cast<double>(read_integer(type, from));
}

std::int64_t read_integer(Type type, const void* from) {
  if (is_float(type)) return truncate_to(Type::i64, read_real(type, from));
  return wrap_to(type, static_cast<std::int64_t>(read_bits(type, from)));
}

void write_real(Type type, void* to, double value) {
  write_bits(type, to, is_float(type) ? encode(type, value) : static_cast<std::uint64_t>(truncate_to(type, value)));
}

void write_integer(Type type, void* to, std::int64_t value) {
  // Through a double, a large integer would be rounded twice.
  const double real = type == Type::f32 ? static_cast<float>(value) : static_cast<double>(value);
  write_bits(type, to, is_float(type) ? encode(type, real) : static_cast<std::uint64_t>(wrap_to(type, value)));
}

}  // namespace warploom
