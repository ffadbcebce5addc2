// Elementary functions. A name that ends in `_f64` takes an f64, and the others an f32.
// The f32 exponentials and logarithms have no branches or calls, so that loops over them vectorise.
#pragma once

#include "arithmetic.h"

namespace wl {

//@ mul
// A product that the compiler will not fuse with a sum.
template <class T>
WL_INLINE T mul(T a, T b) {
  return a * b;
}

//@ multiply_add
// a * b + c, rounded once.
WL_INLINE f32 multiply_add(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
WL_INLINE f64 multiply_add(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

//@ polynomial
// The coefficients run from the highest power down.
template <class T, class... Rest>
WL_INLINE T polynomial(T x, T sum, Rest... rest) {
  ((sum = multiply_add(sum, x, rest)), ...);
  return sum;
}

//@ choose
// Unlike `?:`, this gives GCC no branch to copy later arithmetic into, which would keep a loop from vectorising.
WL_INLINE f32 choose(bool condition, f32 a, f32 b) {
  const u32 mask = 0 - u32(condition);
  return bit_cast<f32>((bit_cast<u32>(a) & mask) | (bit_cast<u32>(b) & ~mask));
}

//@ power_of_two
WL_INLINE f32 power_of_two(i32 n) { return bit_cast<f32>(u32(n + 127) << 23); }

//@ times_power_of_two
// x * 2^n, in two steps so that the result may be subnormal or infinite.
WL_INLINE f32 times_power_of_two(f32 x, i32 n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }

//@ nearest_integer
// For |x| < 2^22: the sum's last place is 1, so adding rounds.
WL_INLINE i32 nearest_integer(f32 x) { return i32(bit_cast<u32>(x + 12582912.0f) - 0x4B400000); }

//@ doublings_in
// The integer that is nearest to x / ln(2).
WL_INLINE i32 doublings_in(f32 x) { return i32(bit_cast<u32>(multiply_add(x, 1.44269504f, 12582912.0f)) - 0x4B400000); }

//@ expm1_near_zero
// Taylor's series, for |r| <= ln(2) / 2.
WL_INLINE f32 expm1_near_zero(f32 r) {
  return multiply_add(r * r, polynomial(r, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f), r);
}

//@ minus_ln2_times
// x - n * ln(2). The first product is exact.
WL_INLINE f32 minus_ln2_times(f32 x, i32 n) {
  return multiply_add(f32(n), -1.42860682e-6f, multiply_add(f32(n), -0.693145751953125f, x));
}

//@ exp
WL_INLINE f32 exp(f32 x) {
  const f32 inside =
      choose(x < -104.0f, 0.0f, choose(x > 89.0f, 89.0f, x));  // Underflowing arithmetic is slow on a CPU.
  const i32 n = doublings_in(inside);
  return choose(x < -104.0f, 0.0f, times_power_of_two(1.0f + expm1_near_zero(minus_ln2_times(inside, n)), n));
}

//@ exp2
WL_INLINE f32 exp2(f32 x) {
  const f32 inside = choose(x < -151.0f, 0.0f, choose(x > 129.0f, 129.0f, x));
  const i32 n = nearest_integer(inside);
  return choose(x < -151.0f, 0.0f, times_power_of_two(1.0f + expm1_near_zero((inside - f32(n)) * 0.693147181f), n));
}

//@ expm1
WL_INLINE f32 expm1(f32 x) {
  const f32 inside = choose(x < -20.0f, -20.0f, choose(x > 88.75f, 88.75f, x));
  const i32 n = doublings_in(inside);
  const f32 half = power_of_two(n - 1);
  const f32 near = expm1_near_zero(minus_ln2_times(inside, n));
  return choose(n == 0, near, 2.0f * multiply_add(half, near, half - 0.5f));
}

//@ tanh
WL_INLINE f32 tanh(f32 x) {
  const f32 size = __builtin_fabsf(x);
  const f32 grown = expm1(choose(size > 10.0f, 20.0f, 2.0f * size));
  return __builtin_copysignf(grown / (grown + 2.0f), x);
}

//@ abs
WL_INLINE f32 abs(f32 x) { return __builtin_fabsf(x); }

//@ floor
WL_INLINE f32 floor(f32 x) { return __builtin_floorf(x); }

//@ ceil
WL_INLINE f32 ceil(f32 x) { return __builtin_ceilf(x); }

//@ round
WL_INLINE f32 round(f32 x) { return __builtin_rintf(x); }

//@ sqrt
WL_INLINE f32 sqrt(f32 x) { return __builtin_sqrtf(x); }

//@ log
// For x = (1 + f) * 2^e with f near 0: log(1 + f) = 2 * (s + s^3 / 3 + s^5 / 5 + ...), s = f / (2 + f).
WL_INLINE f32 log(f32 x) {
  const bool subnormal = x < 0x1p-126f;
  const u32 bits = bit_cast<u32>(choose(subnormal, x * 0x1p24f, x));
  const i32 shift = i32(bits - 0x3F3504F3) >> 23;  // That is the square root of a half.
  const f32 f = bit_cast<f32>(bits - (u32(shift) << 23)) - 1.0f, s = f / (2.0f + f);
  const f32 near =
      multiply_add(-s, multiply_add(-(s * s), polynomial(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3), f), f);
  const f32 special = choose(x == 0, -infinity(), choose(x < 0, not_a_number(), x));
  return choose((x > 0) & (x < infinity()), minus_ln2_times(near, 24 * i32(subnormal) - shift), special);
}

//@ log1p
WL_INLINE f32 log1p(f32 x) {
  const f32 sum = 1.0f + x;
  return log(sum) + choose((x > -1.0f) & (x < 0x1p24f), (x - (sum - 1.0f)) / sum, 0.0f);
}

//@ log2
// As `log`, but the exponent is added last, so that a power of two gives a whole number.
WL_INLINE f32 log2(f32 x) {
  const bool subnormal = x < 0x1p-126f;
  const u32 bits = bit_cast<u32>(choose(subnormal, x * 0x1p24f, x));
  const i32 shift = i32(bits - 0x3F3504F3) >> 23;
  const bool is_plain = (x > 0) & (x < infinity());
  const f32 rest = log(choose(is_plain, bit_cast<f32>(bits - (u32(shift) << 23)), x));
  return multiply_add(rest, 1.44269504f, f32(shift - 24 * i32(subnormal)));
}

//@ atan
// Taylor's series about 0, after turning the angle to within a sixteenth of a turn of it.
WL_INLINE f32 atan(f32 x) {
  const f32 size = abs(x);
  const bool middle = size > 0.414213562f, steep = size > 2.41421356f;
  const f32 t =
      choose(steep, -1.0f, choose(middle, size - 1.0f, size)) / choose(steep, size, choose(middle, size + 1.0f, 1.0f));
  const f32 series =
      polynomial(t * t, 1.0f / 17, -1.0f / 15, 1.0f / 13, -1.0f / 11, 1.0f / 9, -1.0f / 7, 1.0f / 5, -1.0f / 3);
  const f32 turned = choose(steep, 1.57079633f, choose(middle, 0.785398163f, 0.0f));
  return bit_cast<f32>(bit_cast<u32>(turned + multiply_add(t * t * t, series, t)) | (bit_cast<u32>(x) & 0x80000000));
}

//@ sin
WL_INLINE f32 sin(f32 x) { return __builtin_sinf(x); }

//@ cos
WL_INLINE f32 cos(f32 x) { return __builtin_cosf(x); }

//@ normal_tail_ratio
// The standard normal distribution's tail beyond `a`, over exp(-a^2 / 2), for 0 <= a <= 15.
// The polynomials here and in `erf` interpolate at Chebyshev's nodes.
WL_INLINE f32 normal_tail_ratio(f32 a) {
  const f32 smooth = polynomial((a - 3.0f) / (a + 3.0f), 4.75241998e-05f, 1.43777999e-05f, -0.000469107909f,
                                -0.000342181563f, 0.00299009712f, 0.00115557819f, -0.0227263268f, 0.0451645963f,
                                -0.0164323907f, -0.096526782f, -0.0139442042f);
  return (0.5f + smooth) / (1.0f + a);
}

//@ erf
WL_INLINE f32 erf(f32 x) {
  const f32 size = abs(x) > 4.0f ? 4.0f : abs(x);
  const f32 near = multiply_add(size,
                                polynomial(size * size, 7.87587506e-05f, -0.000801686429f, 0.00518908742f,
                                           -0.026854212f, 0.112835947f, -0.376126267f, 0.128379166f),
                                size);
  const f32 far = multiply_add(-2.0f * exp(-size * size), normal_tail_ratio(1.41421356f * size), 1.0f);
  return __builtin_copysignf(size < 1.0f ? near : far, x);
}

//@ rsqrt
WL_INLINE f32 rsqrt(f32 x) { return 1.0f / sqrt(x); }

//@ rsqrt_of_normal
WL_INLINE f32 rsqrt_of_normal(f32 x) { return rsqrt(x); }

//@ fma
WL_INLINE f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }

//@ pow
WL_INLINE f32 pow(f32 x, f32 y) { return __builtin_powf(x, y); }

//@ fmod
WL_INLINE f32 fmod(f32 x, f32 y) { return __builtin_fmodf(x, y); }

//@ abs_f64
WL_INLINE f64 abs_f64(f64 x) { return __builtin_fabs(x); }

//@ floor_f64
WL_INLINE f64 floor_f64(f64 x) { return __builtin_floor(x); }

//@ ceil_f64
WL_INLINE f64 ceil_f64(f64 x) { return __builtin_ceil(x); }

//@ round_f64
WL_INLINE f64 round_f64(f64 x) { return __builtin_rint(x); }

//@ sqrt_f64
WL_INLINE f64 sqrt_f64(f64 x) { return __builtin_sqrt(x); }

//@ exp_f64
WL_INLINE f64 exp_f64(f64 x) { return __builtin_exp(x); }

//@ exp2_f64
WL_INLINE f64 exp2_f64(f64 x) { return __builtin_exp2(x); }

//@ expm1_f64
WL_INLINE f64 expm1_f64(f64 x) { return __builtin_expm1(x); }

//@ log_f64
WL_INLINE f64 log_f64(f64 x) { return __builtin_log(x); }

//@ log2_f64
WL_INLINE f64 log2_f64(f64 x) {
  if (!(x > 0 && x < infinity())) return log_f64(x);
  const bool subnormal = x < 0x1p-1022;
  const u64 bits = bit_cast<u64>(subnormal ? x * 0x1p54 : x);
  const i64 shift = i64(bits - 0x3FE6A09E667F3BCD) >> 52;
  const f64 rest = log_f64(bit_cast<f64>(bits - (u64(shift) << 52)));
  return multiply_add(rest, 1.4426950408889634, f64(shift - (subnormal ? 54 : 0)));
}

//@ atan_f64
WL_INLINE f64 atan_f64(f64 x) {
  const f64 size = abs_f64(x);
  const bool middle = size > 0.41421356237309503, steep = size > 2.414213562373095;
  const f64 t = (steep ? -1 : middle ? size - 1 : size) / (steep ? size : middle ? size + 1 : 1);
  const f64 series = polynomial(t * t, 1.0 / 41, -1.0 / 39, 1.0 / 37, -1.0 / 35, 1.0 / 33, -1.0 / 31, 1.0 / 29,
                                -1.0 / 27, 1.0 / 25, -1.0 / 23, 1.0 / 21, -1.0 / 19, 1.0 / 17, -1.0 / 15, 1.0 / 13,
                                -1.0 / 11, 1.0 / 9, -1.0 / 7, 1.0 / 5, -1.0 / 3);
  const f64 turned = steep ? 1.5707963267948966 : middle ? 0.7853981633974483 : 0;
  return bit_cast<f64>(bit_cast<u64>(turned + multiply_add(t * t * t, series, t)) | (bit_cast<u64>(x) & 1ull << 63));
}

//@ log1p_f64
WL_INLINE f64 log1p_f64(f64 x) { return __builtin_log1p(x); }

//@ tanh_f64
WL_INLINE f64 tanh_f64(f64 x) { return __builtin_tanh(x); }

//@ erf_f64
WL_INLINE f64 erf_f64(f64 x) { return __builtin_erf(x); }

//@ erfc_f64
WL_INLINE f64 erfc_f64(f64 x) { return __builtin_erfc(x); }

//@ sin_f64
WL_INLINE f64 sin_f64(f64 x) { return __builtin_sin(x); }

//@ cos_f64
WL_INLINE f64 cos_f64(f64 x) { return __builtin_cos(x); }

//@ rsqrt_f64
WL_INLINE f64 rsqrt_f64(f64 x) { return 1.0 / sqrt_f64(x); }

//@ fma_f64
WL_INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

//@ pow_f64
WL_INLINE f64 pow_f64(f64 x, f64 y) { return __builtin_pow(x, y); }

//@ log10
WL_INLINE f32 log10(f32 x) { return f32(log_f64(x) * 0.4342944819032518); }

//@ log10_f64
// A result that is all but whole is measured from that power of ten, so that the power itself gives a whole number.
WL_INLINE f64 log10_f64(f64 x) {
  const f64 rough = log_f64(x) * 0.4342944819032518, whole = round_f64(rough);
  if (!(abs_f64(rough - whole) < 0x1p-30 && abs_f64(whole) < 308)) return rough;
  return whole + log_f64(x / pow_f64(10, whole)) * 0.4342944819032518;
}

//@ fmod_f64
WL_INLINE f64 fmod_f64(f64 x, f64 y) { return __builtin_fmod(x, y); }

//@ floor_quotient
// The quotient may have been rounded up to a whole number, as in 1.0 // 0.1, which is 9.
WL_INLINE f32 floor_quotient(f32 a, f32 b) {
  const f32 whole = floor(a / b), rest = fma(-whole, b, a);
  return (b < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
}

//@ floor_remainder
WL_INLINE f32 floor_remainder(f32 a, f32 b) {
  const f32 rest = fmod(a, b);
  return rest == 0 ? (b < 0 ? -0.0f : 0.0f) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//@ floor_quotient_f64
WL_INLINE f64 floor_quotient_f64(f64 a, f64 b) {
  const f64 whole = floor_f64(a / b), rest = fma_f64(-whole, b, a);
  return (b < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
}

//@ floor_remainder_f64
WL_INLINE f64 floor_remainder_f64(f64 a, f64 b) {
  const f64 rest = fmod_f64(a, b);
  return rest == 0 ? (b < 0 ? -0.0 : 0.0) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//@
// A GPU replaces these with its approximate instructions.

//@ fast_exp2
WL_INLINE f32 fast_exp2(f32 x) { return exp2(x); }

//@ fast_log2
WL_INLINE f32 fast_log2(f32 x) { return log2(x); }

//@ fast_tanh
WL_INLINE f32 fast_tanh(f32 x) { return tanh(x); }

//@ fast_sqrt
WL_INLINE f32 fast_sqrt(f32 x) { return sqrt(x); }

//@ fast_rsqrt
WL_INLINE f32 fast_rsqrt(f32 x) { return rsqrt(x); }

//@ fast_reciprocal
// As in the instruction, a subnormal argument or result is zero.
WL_INLINE f32 fast_reciprocal(f32 x) {
  return 1.0f / (abs(x) < 0x1p-126f ? x * 0.0f : abs(x) > 0x1p126f ? x * infinity() : x);
}

//@ fast_quotient
// The scale keeps the divisor and its reciprocal from being subnormal.
WL_INLINE f32 fast_quotient(f32 a, f32 b) {
  const f32 scale = abs(b) < 0x1p-126f ? 0x1p24f : abs(b) > 0x1p126f ? 0.25f : 1.0f;
  return mul(a * scale, fast_reciprocal(b * scale));
}

//@ corrected_quotient
WL_INLINE f32 corrected_quotient(f32 a, f32 b) {
  const f32 reciprocal = fast_reciprocal(b), rough = mul(a, reciprocal);
  return abs(rough) < infinity() ? fma(fma(-rough, b, a), reciprocal, rough) : rough;
}

//@ fast_exp
WL_INLINE f32 fast_exp(f32 x) { return fast_exp2(x * 1.44269504f); }

//@ fast_expm1
// Near 0 the subtraction would cancel, so a series takes over.
WL_INLINE f32 fast_expm1(f32 x) {
  const f32 series = mul(x, multiply_add(multiply_add(x, 0.166666667f, 0.5f), x, 1.0f));
  return abs(x) < 0.03125f ? series : fast_exp(x) - 1.0f;
}

//@ fast_log1p
WL_INLINE f32 fast_log1p(f32 x) {
  const f32 series = mul(x, multiply_add(multiply_add(x, 0.333333333f, -0.5f), x, 1.0f));
  return abs(x) < 0.03125f ? series : mul(fast_log2(1.0f + x), 0.693147181f);
}

//@
}  // namespace wl
