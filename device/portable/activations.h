// Activation functions, written so that their small tails lose no digits to cancellation.
#pragma once

#include "math.h"

namespace wl {

//@ sigmoid
WL_INLINE f32 sigmoid(f32 x) {
  const f32 small = exp(-abs(x));
  return (x < 0 ? small : 1.0f) / (1.0f + small);
}

//@ silu
WL_INLINE f32 silu(f32 x) { return mul(x, sigmoid(x)); }

//@ gelu
// The exponential magnifies an error in x^2, so the part that rounding drops is put back.
WL_INLINE f32 gelu(f32 x) {
  const f32 size = abs(x) > 15.0f ? 15.0f : abs(x), square = size * size;
  const f32 rough = exp(-0.5f * square);
  const f32 tail = mul(normal_tail_ratio(size), multiply_add(-0.5f * rough, fma(size, size, -square), rough));
  return mul(x, x < 0 ? tail : 1.0f - tail);
}

//@ gelu_tanh
// x * sigmoid(u). The exponential magnifies an error in u, so u is carried in f64.
WL_INLINE f32 gelu_tanh(f32 x) {
  const f64 size = abs(x) > 20.0f ? 20.0f : abs(x);
  const f64 u = mul(size, multiply_add(0.071354816272600249 * size, size, 1.5957691216057307));
  const f32 rough = exp(-f32(u));
  const f32 small = multiply_add(-rough, f32(u - f32(u)), rough);
  return x * (x < 0 ? small : 1.0f) / (1.0f + small);
}

//@ sigmoid_f64
WL_INLINE f64 sigmoid_f64(f64 x) {
  const f64 small = exp_f64(-abs_f64(x));
  return (x < 0 ? small : 1.0) / (1.0 + small);
}

//@ silu_f64
WL_INLINE f64 silu_f64(f64 x) { return mul(x, sigmoid_f64(x)); }

//@ gelu_f64
// As in `gelu`, what rounding drops from the argument is put back.
WL_INLINE f64 gelu_f64(f64 x) {
  const f64 z = mul(x, -0.7071067811865476);
  const f64 dropped = multiply_add(x, 4.833646656726457e-17, fma_f64(x, -0.7071067811865476, -z));
  const f64 slope = multiply_add(2.0, z, 1 / (z + 0.5));
  return mul(0.5 * x * erfc_f64(z), z > 0.5 && z < 28 ? multiply_add(-slope, dropped, 1.0) : 1.0);
}

//@ gelu_tanh_f64
// x * sigmoid(u), where u = x * (a + b * x^2). Each `_low` is what rounding dropped from its namesake.
WL_INLINE f64 gelu_tanh_f64(f64 x) {
  constexpr f64 a = 1.5957691216057308, a_low = -9.96930880911092e-17;
  constexpr f64 b = 0.07135481627260025, b_low = -6.175149918155315e-19;
  const f64 size = abs_f64(x) > 30 ? 30 : abs_f64(x);
  const f64 square = size * size, square_low = fma_f64(size, size, -square);
  const f64 slope = fma_f64(b, square, a), gap = a - slope;
  const f64 slope_low =
      fma_f64(b, square, gap) + (a - (gap + slope)) + multiply_add(b, square_low, multiply_add(b_low, square, a_low));
  const f64 u = mul(size, slope), u_low = multiply_add(size, slope_low, fma_f64(size, slope, -u));
  const f64 rough = exp_f64(-u), small = multiply_add(-rough, u_low, rough);
  return x * (x < 0 ? small : 1.0) / (1.0 + small);
}

//@ fast_sigmoid
WL_INLINE f32 fast_sigmoid(f32 x) { return fast_reciprocal(1.0f + fast_exp2(x * -1.44269504f)); }

//@ fast_silu
WL_INLINE f32 fast_silu(f32 x) { return mul(x, fast_sigmoid(x)); }

//@ fast_gelu
// The normal distribution's tail by formula 26.2.17 of Abramowitz and Stegun, which is within 1e-7.
WL_INLINE f32 fast_gelu(f32 x) {
  const f32 t = fast_reciprocal(multiply_add(0.2316419f, abs(x), 1.0f));
  const f32 series = polynomial(t, 0.530702714f, -0.726576013f, 0.710706871f, -0.142248368f, 0.127414796f);
  const f32 tail = mul(t * series, fast_exp2(x * x * -0.721347520f));
  return mul(x, x < 0 ? tail : 1.0f - tail);
}

//@ fast_gelu_tanh
WL_INLINE f32 fast_gelu_tanh(f32 x) {
  return mul(x, fast_reciprocal(1.0f + fast_exp2(x * multiply_add(-0.102943240f * x, x, -2.30220820f))));
}

//@
}  // namespace wl
