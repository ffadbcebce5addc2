// Elementary functions, so that a kernel links with none of ROCm's device libraries. They are plain C++, which lets the
// tests measure them on the host.

//@ Wide exact_sum wide_sum wide_product
// high + low, which holds about twice the digits of an f64.
struct Wide {
  f64 high, low;
};
WL_INLINE Wide exact_sum(f64 a, f64 b) {
  const f64 sum = a + b, part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}
WL_INLINE Wide wide_sum(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + a.low + b.low);
}
WL_INLINE Wide wide_product(Wide a, Wide b) {
  const f64 high = a.high * b.high;
  return {high, __builtin_fma(a.high, b.high, -high) + multiply_add(a.high, b.low, a.low * b.high)};
}

//@ ln2
constexpr Wide ln2 = {0.6931471805599453, 2.3190468138462996e-17};

//@ expm1_near_zero_f64
// Taylor's series, for |r| <= ln(2) / 2.
WL_INLINE f64 expm1_near_zero_f64(f64 r) {
  f64 sum = 1;
#pragma unroll
  for (int k = 14; k > 2; --k) sum = multiply_add(r * (1.0 / k), sum, 1.0);
  return multiply_add(0.5 * r * r, sum, r);
}

//@ wide_exp
WL_INLINE f64 wide_exp(Wide x) {
  if (!(abs_f64(x.high) < 750)) return x.high < 0 ? 0 : x.high * f64(infinity());
  const f64 n = round_f64(x.high * 1.4426950408889634);
  const f64 r = __builtin_fma(-n, ln2.high, x.high) + multiply_add(-n, ln2.low, x.low);
  return __builtin_ldexp(1 + expm1_near_zero_f64(r), i32(n));
}

//@ exp_f64
WL_INLINE f64 exp_f64(f64 x) { return wide_exp({x, 0}); }

//@ exp2_f64
WL_INLINE f64 exp2_f64(f64 x) { return wide_exp(wide_product({x, 0}, ln2)); }

//@ expm1_f64
WL_INLINE f64 expm1_f64(f64 x) {
  if (!(abs_f64(x) < 40)) return exp_f64(x) - 1;
  const f64 n = round_f64(x * 1.4426950408889634), scale = __builtin_ldexp(1.0, i32(n));
  return __builtin_fma(scale, expm1_near_zero_f64(multiply_add(-n, ln2.low, __builtin_fma(-n, ln2.high, x))),
                       scale - 1);
}

//@ tanh_f64
WL_INLINE f64 tanh_f64(f64 x) {
  const f64 grown = expm1_f64(abs_f64(x) > 20 ? 40 : 2 * abs_f64(x));
  return __builtin_copysign(grown / (grown + 2), x);
}

//@ wide_log
// For a finite, positive x = m * 2^e with m near 1: log(m) = 2 * (s + s^3 / 3 + s^5 / 5 + ...), s = (m - 1) / (m + 1).
WL_INLINE Wide wide_log(f64 x) {
  i32 e;
  f64 m = __builtin_frexp(x, &e);
  if (m < 0.7071) m *= 2, --e;
  const Wide divisor = exact_sum(m, 1);
  const f64 rough = (m - 1) / divisor.high;
  const Wide s = {rough, multiply_add(-rough, divisor.low, __builtin_fma(-rough, divisor.high, m - 1)) / divisor.high};
  const Wide square = wide_product(s, s);
  f64 tail = 0;
#pragma unroll
  for (int k = 27; k > 3; k -= 2) tail = multiply_add(square.high, tail, 2.0 / k);
  tail *= square.high;
  const Wide series = wide_product(square, wide_sum({0.6666666666666666, 3.700743415417188e-17}, {tail, 0}));
  return wide_sum(wide_product({f64(e), 0}, ln2), wide_product(s, wide_sum({2, 0}, series)));
}

//@ log_f64
WL_INLINE f64 log_f64(f64 x) {
  if (x > 0 && x < infinity()) return wide_log(x).high;
  return x == 0 ? -infinity() : x < 0 ? not_a_number() : x;
}

//@ log1p_f64
WL_INLINE f64 log1p_f64(f64 x) {
  const Wide sum = exact_sum(1, x);
  return x > -1 && x < infinity() ? log_f64(sum.high) + sum.low / sum.high : log_f64(sum.high);
}

//@ pow_f64
WL_INLINE f64 pow_f64(f64 x, f64 y) {
  const f64 size = abs_f64(x);
  if (y == 0 || x == 1 || (x == -1 && abs_f64(y) == infinity())) return 1;
  const bool ordinary = size > 0 && size < infinity(), whole = floor_f64(y) == y;
  if (x < 0 && ordinary && !whole) return not_a_number();
  const f64 power = wide_exp(wide_product({y, 0}, ordinary ? wide_log(size) : Wide{log_f64(size), 0}));
  return whole && floor_f64(y / 2) != y / 2 ? __builtin_copysign(power, x) : power;
}

//@ fmod_f64
// Long division in binary, in which every step is exact.
WL_INLINE f64 fmod_f64(f64 x, f64 y) {
  const f64 divisor = abs_f64(y);
  f64 rest = abs_f64(x);
  if (!(rest < infinity() && divisor > 0)) return not_a_number();
  if (rest < divisor) return x;
  i32 top, bottom;
  __builtin_frexp(rest, &top);
  __builtin_frexp(divisor, &bottom);
  for (i32 shift = top - bottom; shift >= 0; --shift) {
    const f64 part = __builtin_ldexp(divisor, shift);
    if (rest >= part) rest -= part;
  }
  return __builtin_copysign(rest, x);
}

//@ erf_near_zero
// Taylor's series, for |x| < 1.
WL_INLINE f64 erf_near_zero(f64 x) {
  f64 sum = 0;
#pragma unroll
  for (int k = 18; k > 0; --k) sum = multiply_add(x * x * (-1.0 / (k + 1)), sum, 1.0 / (2 * k + 1));
  return __builtin_fma(x, multiply_add(-1.1283791670955126 * (x * x), sum, 0.1283791670955126), x);
}

//@ erfc_f64
// (1 + 2a) * exp(a^2) * erfc(a) is smooth in (a - 4) / (a + 4). The polynomial interpolates it at Chebyshev's nodes.
WL_INLINE f64 erfc_f64(f64 x) {
  if (x > -1 && x < 0.5) return 1 - erf_near_zero(x);
  const f64 a = abs_f64(x) > 28 ? 28 : abs_f64(x), q = (a - 4) / (a + 4);
  const f64 smooth =
      polynomial(q, 1.263782858042137e-09, 1.868487385473519e-09, -1.4091982822555755e-08, -1.799947545903142e-08,
                 1.1005996198640057e-07, 7.471952780500971e-08, -8.254699744871162e-07, 2.9377854943443786e-07,
                 5.709784760966506e-06, -1.1222046316669005e-05, -2.439924428312988e-05, 0.00015062169704678355,
                 -0.00019925668432389153, -0.0007577732973669146, 0.005031969975753176, -0.01619773405599449,
                 0.03716751553777026, -0.0663303658124095, 0.09373283499833023, -0.10103906603629459,
                 0.06809705425469323, 0.015379652102619558, -0.13962111684056253, 0.2329951186255525);
  const f64 tail = wide_exp(wide_product({-a, 0}, {a, 0})) * ((1 + smooth) / (1 + 2 * a));
  return x < 0 ? 2 - tail : tail;
}

//@ erf_f64
WL_INLINE f64 erf_f64(f64 x) {
  return abs_f64(x) < 1 ? erf_near_zero(x) : __builtin_copysign(1 - erfc_f64(abs_f64(x)), x);
}

//@ Angle reduce_angle
struct Angle {
  i32 quarters;  // Of a turn.
  f64 rest;      // Within an eighth of a turn of zero.
};
WL_INLINE Angle reduce_angle(f64 size) {
  constexpr f64 quarter = 1.5707963267948966;
  if (size < 0x1p30) {
    const f64 n = round_f64(size * 0.6366197723675814);
    const f64 rest = __builtin_fma(-n, 6.123233995736766e-17, __builtin_fma(-n, quarter, size));
    return {i32(n), __builtin_fma(n, 1.4973849048591698e-33, rest)};
  }
  if (!(size < infinity())) return {0, not_a_number()};
  // Payne and Hanek's method: multiply by only those bits of 2 / pi that matter modulo 4.
  static constexpr u64 bits[] = {0,
                                 0xA2F9836E4E441529,
                                 0xFC2757D1F534DDC0,
                                 0xDB6295993C439041,
                                 0xFE5163ABDEBBC561,
                                 0xB7246E3A424DD2E0,
                                 0x06492EEA09D1921C,
                                 0xFE1DEB1CB129A73E,
                                 0xE88235F52EBB4484,
                                 0xE99C7026B45F7E41,
                                 0x3991D639835339F4,
                                 0x9C845F8BBDF9283B,
                                 0x1FF897FFDE05980F,
                                 0xEF2F118B5A0A6D1F,
                                 0x6D367ECF27CB09B7,
                                 0x4F463F669E5FEA2D,
                                 0x7527BAC7EBE5F17B,
                                 0x3D0739F78A5292EA,
                                 0x6BFB5FB11F8D5D08,
                                 0x56033046FC7B6BAB};
  using u128 = unsigned __int128;
  const i32 first = i32(bit_cast<u64>(size) >> 52) - 1013;
  const u128 digits = (bit_cast<u64>(size) << 11 | 1ull << 63) >> 11;
  const auto word = [&](i32 at) { return u64((u128(bits[at]) << 64 | bits[at + 1]) << (first & 63) >> 64); };
  const i32 at = first >> 6;
  const u128 turns = (digits * word(at) << 64) + digits * word(at + 1) + (digits * word(at + 2) >> 64);
  const u128 fraction = turns << 2;
  const bool rounds_up = fraction >> 127 != 0;
  const u128 distance = rounds_up ? -fraction : fraction;
  const f64 rest = (f64(u64(distance >> 64)) * 0x1p-64 + f64(u64(distance)) * 0x1p-128) * quarter;
  return {i32(turns >> 126) + i32(rounds_up), rounds_up ? -rest : rest};
}

//@ sine_of
WL_INLINE f64 sine_of(i32 quarters, f64 r) {
  const bool cosine = (quarters & 1) != 0;
  f64 sum = 1;  // Taylor's series, from its second term on and divided by that.
#pragma unroll
  for (int k = 18; k > 2; k -= 2)
    sum = multiply_add(r * r * (cosine ? -1.0 / (k * (k - 1)) : -1.0 / (k * (k + 1))), sum, 1.0);
  const f64 first = cosine ? 1 : r, value = multiply_add(first * (r * r) * (cosine ? -0.5 : -1.0 / 6), sum, first);
  return (quarters & 2) != 0 ? -value : value;
}

//@ sin_f64
WL_INLINE f64 sin_f64(f64 x) {
  const Angle angle = reduce_angle(abs_f64(x));
  return __builtin_copysign(1.0, x) * sine_of(angle.quarters, angle.rest);
}

//@ cos_f64
WL_INLINE f64 cos_f64(f64 x) {
  const Angle angle = reduce_angle(abs_f64(x));
  return sine_of(angle.quarters + 1, angle.rest);
}

//@ exp
WL_INLINE f32 exp(f32 x) { return __builtin_expf(x); }

//@ exp2
WL_INLINE f32 exp2(f32 x) { return __builtin_exp2f(x); }

//@ log
WL_INLINE f32 log(f32 x) { return __builtin_logf(x); }

//@ sin
WL_INLINE f32 sin(f32 x) { return f32(sin_f64(x)); }

//@ cos
WL_INLINE f32 cos(f32 x) { return f32(cos_f64(x)); }

//@ pow
WL_INLINE f32 pow(f32 x, f32 y) { return f32(pow_f64(x, y)); }

//@ fmod
WL_INLINE f32 fmod(f32 x, f32 y) { return f32(fmod_f64(x, y)); }
