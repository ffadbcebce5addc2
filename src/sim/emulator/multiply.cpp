#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/fork.h"
#include "sim/emulator/instructions.h"

namespace warploom::emulator {
namespace {

/// What the patterns at the top of a small float's range mean.
enum class Specials : std::uint8_t { ieee, only_nan, unsigned_zero };

/// The value of each bit pattern.
std::vector<float> float_table(int exponent_bits, int mantissa_bits, Specials specials) {
  const int sign_bit = 1 << (exponent_bits + mantissa_bits);
  const int bias = (1 << (exponent_bits - 1)) - (specials == Specials::unsigned_zero ? 0 : 1);
  const float nan = std::numeric_limits<float>::quiet_NaN();
  std::vector<float> values;
  for (int bits = 0; bits < 2 * sign_bit; ++bits) {
    const int exponent = bits % sign_bit >> mantissa_bits;
    const int mantissa = bits % (1 << mantissa_bits);
    float value = std::ldexp(static_cast<float>(mantissa + (exponent == 0 ? 0 : 1 << mantissa_bits)),
                             std::max(exponent, 1) - bias - mantissa_bits);
    if (specials == Specials::ieee && exponent == (1 << exponent_bits) - 1) {
      value = mantissa == 0 ? std::numeric_limits<float>::infinity() : nan;
    }
    if (specials == Specials::only_nan && bits % sign_bit == sign_bit - 1) value = nan;
    if (specials == Specials::unsigned_zero && bits == sign_bit) value = nan;
    values.push_back(bits < sign_bit ? value : -value);
  }
  return values;
}

const std::vector<float>& byte_table(const Instruction& mma) {
  const DelayForks delay;
  static const std::array tables = {float_table(4, 3, Specials::only_nan), float_table(4, 3, Specials::unsigned_zero),
                                    float_table(5, 2, Specials::ieee), float_table(5, 2, Specials::unsigned_zero)};
  return tables[(mma.operand == Type::f8e5m2 ? 2 : 0) + (mma.unsigned_zero ? 1 : 0)];
}

template <class Stored, class Widen>
auto widened(const std::vector<std::byte>& matrix, Widen widen) {
  std::vector<decltype(widen(Stored{}))> values(matrix.size() / sizeof(Stored));
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, &matrix[i * sizeof stored], sizeof stored);
    values[i] = widen(stored);
  }
  return values;
}

template <class Stored, class Widen>
void multiply_as(const Instruction& mma, Matrices& matrices, Widen widen) {
  using Wide = decltype(widen(Stored{}));
  const std::vector<Wide> a = widened<Stored>(matrices.a, widen);
  const std::vector<Wide> b = widened<Stored>(matrices.b, widen);
  for (int row = 0; row < mma.m; ++row) {
    for (int first = 0; first < mma.n; first += 8) {
      std::array<Wide, 8> sums;
      std::byte* place = &matrices.c[(row * mma.n + first) * sizeof(Wide)];
      std::memcpy(sums.data(), place, sizeof sums);
      for (int k = 0; k < mma.k; ++k) {
        for (int i = 0; i < 8; ++i) {
          // A product of narrower operands is exact.
          if constexpr (std::is_floating_point_v<Stored>) {
            sums[i] = std::fma(a[row * mma.k + k], b[k * mma.n + first + i], sums[i]);
          } else {
            sums[i] += a[row * mma.k + k] * b[k * mma.n + first + i];
          }
        }
      }
      std::memcpy(place, sums.data(), sizeof sums);
    }
  }
}

/// Calls `work` with `bytes` as a constant, so that copies of that size are single moves.
template <class Work>
auto with_size(int bytes, Work work) {
  if (bytes == 1) return work(std::integral_constant<std::size_t, 1>{});
  if (bytes == 2) return work(std::integral_constant<std::size_t, 2>{});
  if (bytes == 4) return work(std::integral_constant<std::size_t, 4>{});
  return work(std::integral_constant<std::size_t, 8>{});
}

template <class Pointer, class Visit>
void for_each_slot(const Fragment& fragment, std::span<Pointer const> registers, Visit visit) {
  const int* position = fragment.positions.data();
  for (Pointer thread : registers) {
    for (int slot = 0; slot < fragment.slots; ++slot) visit(thread, slot, *position++);
  }
}

}  // namespace

int accumulator_bytes(const Instruction& instruction) { return instruction.operand == Type::f64 ? 8 : 4; }

bool collect(std::vector<std::byte>& matrix, std::size_t elements, const Fragment& fragment, int element_bytes,
             std::span<const void* const> registers) {
  matrix.resize(elements * element_bytes);
  return with_size(element_bytes, [&, data = matrix.data()](auto size) {
    for_each_slot(fragment, registers, [&](const void* thread, int slot, int position) {
      std::memcpy(data + position * size, static_cast<const std::byte*>(thread) + slot * size, size);
    });
    bool agree = true;
    if (fragment.positions.size() == elements) return agree;
    for_each_slot(fragment, registers, [&](const void* thread, int slot, int position) {
      agree &= std::memcmp(data + position * size, static_cast<const std::byte*>(thread) + slot * size, size) == 0;
    });
    return agree;
  });
}

void distribute(const std::vector<std::byte>& matrix, const Fragment& fragment, int element_bytes,
                std::span<void* const> registers) {
  with_size(element_bytes, [&, data = matrix.data()](auto size) {
    for_each_slot(fragment, registers, [&](void* thread, int slot, int position) {
      std::memcpy(static_cast<std::byte*>(thread) + slot * size, data + position * size, size);
    });
  });
}

void multiply(const Instruction& instruction, Matrices& matrices) {
  switch (instruction.operand) {
    case Type::f64: return multiply_as<double>(instruction, matrices, [](double x) { return x; });
    case Type::f32: return multiply_as<float>(instruction, matrices, [](float x) { return x; });
    case Type::tf32:
      return multiply_as<std::uint32_t>(instruction, matrices,
                                        [](std::uint32_t x) { return std::bit_cast<float>(x & ~0x1FFFU); });
    case Type::bf16:
      return multiply_as<std::uint16_t>(instruction, matrices,
                                        [](std::uint32_t x) { return std::bit_cast<float>(x << 16); });
    case Type::f16: {
      const DelayForks delay;
      static const std::vector<float> halves = float_table(5, 10, Specials::ieee);
      return multiply_as<std::uint16_t>(instruction, matrices, [](std::uint16_t x) { return halves[x]; });
    }
    case Type::i8:  // Unsigned sums wrap as the hardware's do.
      return multiply_as<std::uint8_t>(instruction, matrices, [](std::uint32_t x) { return x < 128 ? x : x - 256; });
    default:
      return multiply_as<std::uint8_t>(instruction, matrices,
                                       [&table = byte_table(instruction)](std::uint8_t x) { return table[x]; });
  }
}

}  // namespace warploom::emulator
