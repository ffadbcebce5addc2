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
WL_INLINE f32 silu(f32 x) { return x * sigmoid(x); }

//@ gelu
WL_INLINE f32 gelu(f32 x) { return f32(0.5 * x * erfc_f64(-0.70710678118654752 * x)); }

//@ gelu_tanh
// x * sigmoid(u). The exponential magnifies an error in u, so u is carried in f64.
WL_INLINE f32 gelu_tanh(f32 x) {
  const f64 size = abs(x) > 20.0f ? 20.0f : abs(x);
  const f64 u = size * (1.5957691216057307 + 0.071354816272600249 * size * size);
  const f32 rough = exp(-f32(u));
  const f32 small = rough - rough * f32(u - f32(u));
  return x * (x < 0 ? small : 1.0f) / (1.0f + small);
}

//@ sigmoid_f64
WL_INLINE f64 sigmoid_f64(f64 x) {
  const f64 small = exp_f64(-abs_f64(x));
  return (x < 0 ? small : 1.0) / (1.0 + small);
}

//@ silu_f64
WL_INLINE f64 silu_f64(f64 x) { return x * sigmoid_f64(x); }

//@ gelu_f64
WL_INLINE f64 gelu_f64(f64 x) { return 0.5 * x * erfc_f64(-0.70710678118654752 * x); }

//@ gelu_tanh_f64
WL_INLINE f64 gelu_tanh_f64(f64 x) { return x * sigmoid_f64(x * (1.5957691216057307 + 0.071354816272600249 * x * x)); }

//@ fast_sigmoid
WL_INLINE f32 fast_sigmoid(f32 x) { return fast_reciprocal(1.0f + fast_exp2(x * -1.44269504f)); }

//@ fast_silu
WL_INLINE f32 fast_silu(f32 x) { return x * fast_sigmoid(x); }

//@ fast_gelu
// The normal distribution's tail by formula 26.2.17 of Abramowitz and Stegun, which is within 1e-7.
WL_INLINE f32 fast_gelu(f32 x) {
  const f32 t = fast_reciprocal(1.0f + 0.2316419f * abs(x));
  const f32 series = 0.127414796f + t * (-0.142248368f + t * (0.710706871f + t * (-0.726576013f + t * 0.530702714f)));
  const f32 tail = t * series * fast_exp2(x * x * -0.721347520f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

//@ fast_gelu_tanh
WL_INLINE f32 fast_gelu_tanh(f32 x) {
  return x * fast_reciprocal(1.0f + fast_exp2(x * (-2.30220820f - 0.102943240f * x * x)));
}

//@
}  // namespace wl
