#include "sim/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "ir/error.h"

namespace warploom::sim {
namespace {

[[noreturn]] void undefined(Op op, const std::string& operands) {
  internal_error(std::string(name_of(op)) + " has no meaning on " + operands);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Has the sign of `y`.
double floor_remainder(double x, double y) {
  const double remainder = std::fmod(x, y);
  if (remainder == 0) return std::copysign(0.0, y);
  return (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

std::int64_t floor_remainder(std::int64_t x, std::int64_t y) {
  if (y == 0 || y == -1) return 0;
  const std::int64_t remainder = x % y;
  return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

std::int64_t integer_quotient(std::int64_t x, std::int64_t y) {
  if (y == 0) return 0;
  if (y == -1) return integer_operation(Op::negate, x);
  return x / y - (floor_remainder(x, y) != x % y ? 1 : 0);
}

/// As in Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
std::int64_t philox_words(std::uint64_t seed, std::uint64_t number) {
  constexpr std::uint64_t low = 0xFFFFFFFF;
  std::array<std::uint64_t, 4> words = {number / 4 & low, number / 4 >> 32U, 0, 0};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const std::uint64_t first = 0xD2511F53 * words[0];
    const std::uint64_t second = 0xCD9E8D57 * words[2];
    words = {(second >> 32U ^ words[1] ^ (seed + round * 0x9E3779B9)) & low, second & low,
             (first >> 32U ^ words[3] ^ ((seed >> 32U) + round * 0xBB67AE85)) & low, first & low};
  }
  return static_cast<std::int64_t>(words.at(number % 4) | words.at(number % 4 ^ 1U) << 32U);
}

}  // namespace

double floor_quotient(double x, double y, double quotient) {
  const double whole = std::floor(quotient);
  const double rest = std::fma(-whole, y, x);
  return (y < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
}

double real_operation(Op op, double x) {
  switch (op) {
    case Op::negate: return -x;
    case Op::abs: return std::abs(x);
    case Op::exp: return std::exp(x);
    case Op::exp2: return std::exp2(x);
    case Op::expm1: return std::expm1(x);
    case Op::log: return std::log(x);
    case Op::log2: return std::log2(x);
    case Op::log10: return std::log10(x);
    case Op::log1p: return std::log1p(x);
    case Op::sqrt: return std::sqrt(x);
    case Op::rsqrt: return 1 / std::sqrt(x);
    case Op::tanh: return std::tanh(x);
    case Op::erf: return std::erf(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::atan: return std::atan(x);
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::round: return std::nearbyint(x);
    case Op::relu: return x < 0 ? 0 : x;
    case Op::sigmoid: return sigmoid(x);
    case Op::silu: return x * sigmoid(x);
    case Op::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    // (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel.
    case Op::gelu_tanh: return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    default: undefined(op, "a float");
  }
}

double real_operation(Op op, double x, double y) {
  switch (op) {
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return x / y;
    case Op::floor_div: return floor_quotient(x, y, x / y);
    case Op::floor_mod: return floor_remainder(x, y);
    case Op::min: return std::isnan(x) || x < y ? x : y;
    case Op::max: return std::isnan(x) || x > y ? x : y;
    case Op::pow: return std::pow(x, y);
    default: undefined(op, "floats");
  }
}

std::int64_t integer_operation(Op op, std::int64_t x) {
  const auto negated = static_cast<std::int64_t>(0 - static_cast<std::uint64_t>(x));
  switch (op) {
    case Op::logical_not: return x == 0 ? 1 : 0;
    case Op::negate: return negated;
    case Op::abs: return x < 0 ? negated : x;
    case Op::relu: return x < 0 ? 0 : x;
    default: undefined(op, "an integer");
  }
}

std::int64_t integer_operation(Op op, std::int64_t x, std::int64_t y, int width) {
  const auto a = static_cast<std::uint64_t>(x);
  const auto b = static_cast<std::uint64_t>(y);
  switch (op) {
    case Op::add: return static_cast<std::int64_t>(a + b);
    case Op::sub: return static_cast<std::int64_t>(a - b);
    case Op::mul: return static_cast<std::int64_t>(a * b);
    case Op::udiv:
    case Op::floor_div: return integer_quotient(x, y);
    case Op::umod:
    case Op::floor_mod: return floor_remainder(x, y);
    case Op::min: return std::min(x, y);
    case Op::max: return std::max(x, y);
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    case Op::shift_left: return static_cast<std::int64_t>(a << (y & (width - 1)));
    case Op::shift_right: return x >> (y & (width - 1));
    case Op::philox: return philox_words(a, b);
    default: undefined(op, "integers");
  }
}

}  // namespace warploom::sim
