#include "frontend/language/random.h"

#include <numbers>

namespace warploom::frontend {
namespace {

constexpr std::int64_t fraction_steps = 1 << 24;

/// The top 24 bits of the word that starts `shift` bits into `words`.
Expr top_bits(const Expr& words, const Expr& shift) {
  return binary(Op::bit_and, cast(Type::i32, binary(Op::shift_right, words, shift + 8)), fraction_steps - 1);
}

Expr scaled_steps(const Expr& steps, double whole) {
  return cast(Type::f32, steps) * real_constant(Type::f32, static_cast<float>(whole / fraction_steps));
}

}  // namespace

Expr uniform_number(const Expr& seed, const Expr& counter) {
  return scaled_steps(top_bits(binary(Op::philox, seed, counter), 0), 1);
}

Expr normal_number(const Expr& seed, const Expr& counter) {
  const Expr words = binary(Op::philox, seed, counter);
  const Expr odd = cast(Type::i32, binary(Op::bit_and, counter, 1));
  // One step more keeps the logarithm finite.
  const Expr fraction = scaled_steps(top_bits(words, odd * 32) + 1, 1);
  const Expr radius = unary(Op::sqrt, unary(Op::log, fraction) * real_constant(Type::f32, -2));
  // A sine is the cosine of a quarter of a turn less.
  const Expr turn = top_bits(words, 32 - odd * 32) - odd * (fraction_steps / 4);
  return radius * unary(Op::cos, scaled_steps(turn, 2 * std::numbers::pi));
}

}  // namespace warploom::frontend
