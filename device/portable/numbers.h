// Number types. A narrow float is storage only: it converts to and from f32, rounding to nearest even.
#pragma once

//@ WL_INLINE
// Each product and each sum rounds by itself, whatever the compiler's flags.
#ifdef __clang__
#pragma clang fp contract(off)
#elif !defined(WARPLOOM_EMULATOR)
#pragma GCC optimize("fp-contract=off")
#endif
#define WL_INLINE inline __attribute__((always_inline))
//@

namespace wl {

//@ u8 i8 u16 i16 i32 u32 i64 u64 f32 f64
using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

//@ bit_cast
template <class To, class From>
WL_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

//@ infinity
WL_INLINE f32 infinity() { return bit_cast<f32>(0x7F800000); }

//@ not_a_number
WL_INLINE f32 not_a_number() { return bit_cast<f32>(0x7FC00000); }

//@ round_to_odd
// Rounding this to a narrower float gives what rounding `x` itself would.
WL_INLINE f32 round_to_odd(f64 x) {
  const f32 nearest = f32(x);
  const bool overshot = x < 0 ? nearest < x : nearest > x;
  return bit_cast<f32>((bit_cast<u32>(nearest) - u32(overshot)) | u32(nearest != x));
}

//@ encode_float
// The bits of a non-negative `x` that is within the range of a float with this many fraction bits and this bias.
template <int Fraction, int Bias>
WL_INLINE u32 encode_float(f32 x) {
  constexpr int dropped = 23 - Fraction;
  constexpr u32 anchor = u32(128 - Bias + dropped) << 23;  // Its last place is the smallest subnormal.
  const u32 bits = bit_cast<u32>(x);
  const u32 subnormal = bit_cast<u32>(x + bit_cast<f32>(anchor)) - anchor;
  const u32 normal = (bits - (u32(127 - Bias) << 23) + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return bits < u32(128 - Bias) << 23 ? subnormal : normal;
}

//@ decode_float
// The value of a finite, non-negative float with this many fraction bits and this bias.
template <int Fraction, int Bias>
WL_INLINE f32 decode_float(u32 bits) {
  const f32 subnormal = f32(i32(bits)) * bit_cast<f32>(u32(128 - Bias - Fraction) << 23);
  const f32 normal = bit_cast<f32>((bits << (23 - Fraction)) + (u32(127 - Bias) << 23));
  return bits < 1u << Fraction ? subnormal : normal;
}

//@ f16
struct f16 {
  u16 bits;
  f16() = default;
  WL_INLINE explicit f16(f32 x) {
    const u32 sign = bit_cast<u32>(x) >> 16 & 0x8000;
    const f32 size = __builtin_fabsf(x);
    bits = u16(sign | (x != x ? 0x7E00 : size >= 65520.0f ? 0x7C00 : encode_float<10, 15>(size)));
  }
  WL_INLINE explicit operator f32() const {
    const u32 size = bits & 0x7FFFu;
    const u32 wide = size >= 0x7C00 ? 0x7F800000 | size << 13 : bit_cast<u32>(decode_float<10, 15>(size));
    return bit_cast<f32>(wide | (bits & 0x8000u) << 16);
  }
};

//@ bf16
struct bf16 {
  u16 bits;
  bf16() = default;
  WL_INLINE explicit bf16(f32 x) {
    const u32 wide = bit_cast<u32>(x);
    bits = u16((x != x ? 0x7FFF0000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }
  WL_INLINE explicit operator f32() const { return bit_cast<f32>(u32(bits) << 16); }
};

//@ tf32
struct tf32 {
  u32 bits;
  tf32() = default;
  WL_INLINE explicit tf32(f32 x) {
    const u32 wide = bit_cast<u32>(x);
    bits = (x != x ? 0x7FFFFFFF : wide + 0xFFF + (wide >> 13 & 1)) & ~0x1FFFu;
  }
  WL_INLINE explicit operator f32() const { return bit_cast<f32>(bits); }
};

//@ f8e4m3
struct f8e4m3 {
  u8 bits;
  f8e4m3() = default;
  WL_INLINE explicit f8e4m3(f32 x) {
    const u32 sign = bit_cast<u32>(x) >> 24 & 0x80;
    const f32 size = bit_cast<f32>(bit_cast<u32>(x) & 0x7FFFFFFF);
    bits = u8(x != x ? 0x7F : sign | encode_float<3, 7>(size < 448.0f ? size : 448.0f));
  }
  WL_INLINE explicit operator f32() const {
    const u32 size = bits & 0x7Fu;
    const u32 wide = size == 0x7F ? 0x7FC00000 : bit_cast<u32>(decode_float<3, 7>(size));
    return bit_cast<f32>(wide | (bits & 0x80u) << 24);
  }
};

//@ f8e5m2
struct f8e5m2 {
  u8 bits;
  f8e5m2() = default;
  WL_INLINE explicit f8e5m2(f32 x) {
    const u32 sign = bit_cast<u32>(x) >> 24 & 0x80;
    const f32 size = bit_cast<f32>(bit_cast<u32>(x) & 0x7FFFFFFF);
    bits = u8(x != x ? 0x7F : sign | encode_float<2, 15>(size < 57344.0f ? size : 57344.0f));
  }
  WL_INLINE explicit operator f32() const { return f32(bit_cast<f16>(u16(bits << 8))); }
};

//@ saturate
// Truncates a float to an integer type, clamping to its range; NaN gives 0.
template <class Integer, class Float>
WL_INLINE Integer saturate(Float x) {
  constexpr bool is_signed = Integer(-1) < 0;
  constexpr u64 highest = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed);
  constexpr Integer lowest = is_signed ? Integer(~highest) : 0;
  if (x != x) return 0;
  return x >= Float(highest) ? Integer(highest) : x <= Float(lowest) ? lowest : Integer(x);
}

//@
}  // namespace wl
