// Conversions by the hardware's instructions.

//@ WL_INLINE
#define WL_INLINE __device__ __forceinline__

//@ bit_cast
template <class To, class From>
WL_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

//@ f16
struct f16 {
  u16 bits;
  f16() = default;
  WL_INLINE explicit f16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  WL_INLINE explicit operator f32() const {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

//@ bf16
struct bf16 {
  u16 bits;
  bf16() = default;
  WL_INLINE explicit bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const u32 wide = bit_cast<u32>(x);
    bits = u16((x != x ? 0x7FFF0000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
#endif
  }
  // A shift would take two instructions for the upper half of a word.
  WL_INLINE explicit operator f32() const {
    f32 x;
    asm("mov.b32 %0, {0, %1};" : "=f"(x) : "h"(bits));
    return x;
  }
};

//@ tf32
struct tf32 {
  u32 bits;
  tf32() = default;
  WL_INLINE explicit tf32(f32 x) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
    const u32 wide = bit_cast<u32>(x);
    bits = (x != x ? 0x7FFFFFFF : wide + 0xFFF + (wide >> 13 & 1)) & ~0x1FFFu;
#endif
  }
  WL_INLINE explicit operator f32() const { return bit_cast<f32>(bits); }
};

//@ f8e4m3
struct f8e4m3 {
  u8 bits;
  f8e4m3() = default;
#if __CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ == 890 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201)
  WL_INLINE explicit f8e4m3(f32 x) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    bits = u8(pair);
  }
  WL_INLINE explicit operator f32() const {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(bits)));
    return f32(bit_cast<f16>(u16(pair)));
  }
#else
  WL_INLINE explicit f8e4m3(f32 x) {
    bits = u8(x != x ? 0x7F : (bit_cast<u32>(x) >> 24 & 0x80) | encode_float<3, 7>(fminf(fabsf(x), 448.0f)));
  }
  WL_INLINE explicit operator f32() const {
    const u32 size = bits & 0x7Fu;
    return 256.0f * f32(bit_cast<f16>(u16(size == 0x7F ? 0x7FFF : (bits & 0x80u) << 8 | size << 7)));
  }
#endif
};

//@ saturate
// Truncates a float to an integer type, clamping to its range; NaN gives 0. The instruction clamps to 32 or 64 bits.
template <class Integer, class Float>
WL_INLINE Integer saturate(Float x) {
  constexpr bool is_signed = Integer(-1) < 0;
  if constexpr (sizeof(Integer) == 8 && is_signed) {
    return x != x ? 0 : sizeof x == 4 ? __float2ll_rz(x) : __double2ll_rz(x);
  } else if constexpr (sizeof(Integer) == 8) {
    return x != x ? 0 : sizeof x == 4 ? __float2ull_rz(x) : __double2ull_rz(x);
  } else if constexpr (sizeof(Integer) == 4 && !is_signed) {
    return x != x ? 0 : sizeof x == 4 ? __float2uint_rz(x) : __double2uint_rz(x);
  } else {
    const i32 whole = sizeof x == 4 ? __float2int_rz(x) : x != x ? 0 : __double2int_rz(x);
    constexpr i32 count = sizeof(Integer) == 1 ? 256 : 65536, lowest = is_signed ? -count / 2 : 0;
    return Integer(sizeof(Integer) == 4 ? whole : ::max(lowest, ::min(whole, lowest + count - 1)));
  }
}

//@ multiply_add_pairs
WL_INLINE void multiply_add_pairs(f16* to, u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(*as_words(to)) : "r"(a), "r"(b), "r"(c));
}
WL_INLINE void multiply_add_pairs(bf16* to, u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(*as_words(to)) : "r"(a), "r"(b), "r"(c));
}

//@ widen_fields
// A field that is put into the mantissa of 1024 adds itself to that, times a power of two. A permutation of bytes
// gathers both fields. All else depends on the shifts and addends alone, which seldom change.
template <int bits>
WL_INLINE void widen_fields(f16* to, i32 low, i32 low_shift, i32 low_addend, i32 high, i32 high_shift,
                            i32 high_addend) {
  constexpr u32 mask = (1u << bits) - 1;
  const u32 p = u32(low_shift) % 8, q = u32(high_shift) % 8;
  u32 pair = __byte_perm(low, high, u32(low_shift) / 8 | (4 + u32(high_shift) / 8) << 8);
  asm("lop3.b32 %0, %0, %1, 0x64006400, 0xEA;" : "+r"(pair) : "r"(mask << p | mask << (16 + q)));
  alignas(4) f16 addends[2];
  convert_pair(addends, f32(low_addend - (1024 >> p)), f32(high_addend - (1024 >> q)));
  multiply_add_pairs(to, pair, (15 - p) << 10 | (15 - q) << 26, *as_words(addends));
}
// The mantissa of 128 has no room for a field's place in its byte, so that is shifted out.
template <int bits>
WL_INLINE void widen_fields(bf16* to, i32 low, i32 low_shift, i32 low_addend, i32 high, i32 high_shift,
                            i32 high_addend) {
  u32 pair = __byte_perm(u32(low) >> u32(low_shift) % 8, u32(high) >> u32(high_shift) % 8,
                         u32(low_shift) / 8 | (4 + u32(high_shift) / 8) << 8);
  asm("lop3.b32 %0, %0, %1, 0x43004300, 0xEA;" : "+r"(pair) : "r"(((1u << bits) - 1) * 0x10001));
  alignas(4) bf16 addends[2];
  convert_pair(addends, f32(low_addend - 128), f32(high_addend - 128));
  multiply_add_pairs(to, pair, 0x3F803F80, *as_words(addends));
}

//@ widen_pair
#if __CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ == 890 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201)
WL_INLINE void widen_pair(f16* to, f8e4m3 low, f8e4m3 high) {
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(*as_words(to)) : "h"(u16(low.bits | high.bits << 8)));
}
#else
WL_INLINE void widen_pair(f16* to, f8e4m3 low, f8e4m3 high) { convert_pair(to, f32(low), f32(high)); }
#endif
WL_INLINE void widen_pair(f16* to, f8e5m2 low, f8e5m2 high) { *as_words(to) = low.bits << 8 | u32(high.bits) << 24; }
// A byte's value fits a bf16, so the upper halves of its f32 are exact.
template <class Byte>
WL_INLINE void widen_pair(bf16* to, Byte low, Byte high) {
  alignas(4) f16 halves[2];
  widen_pair(halves, low, high);
  *as_words(to) = __byte_perm(bit_cast<u32>(f32(halves[0])), bit_cast<u32>(f32(halves[1])), 0x7632);
}

//@ widen_bytes
// Neighbouring bytes are converted together, which serves two calls, and no byte is ever taken out of its word.
WL_INLINE f16 widened_byte(const f8e4m3* bytes, i32 at) {
  alignas(4) f16 halves[2];
#if __CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ == 890 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201)
  u16 parts[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(parts[0]), "=h"(parts[1]) : "r"(as_words(bytes)[at / 4]));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(*as_words(halves)) : "h"(parts[at / 2 % 2]));
#else
  widen_pair(halves, bytes[at & ~1], bytes[at | 1]);
#endif
  return halves[at % 2];
}
WL_INLINE f16 widened_byte(const f8e5m2* bytes, i32 at) {
  alignas(4) f16 halves[2];
  *as_words(halves) = __byte_perm(as_words(bytes)[at / 4], 0, (at & 2) != 0 ? 0x3424 : 0x1404);
  return halves[at % 2];
}
template <class Byte>
WL_INLINE void widen_bytes(f16* to, const Byte* bytes, i32 low, i32 high) {
  to[0] = widened_byte(bytes, low);
  to[1] = widened_byte(bytes, high);
}
template <class Byte>
WL_INLINE void widen_bytes(bf16* to, const Byte* bytes, i32 low, i32 high) {
  *as_words(to) =
      __byte_perm(bit_cast<u32>(f32(widened_byte(bytes, low))), bit_cast<u32>(f32(widened_byte(bytes, high))), 0x7632);
}

//@ scale_pair
template <class T>
WL_INLINE void scale_pair(T* pair, T low, T high) {
  multiply_add_pairs(pair, *as_words(pair), low.bits | u32(high.bits) << 16, 0x80008000);
}

//@ convert_pair
#if __CUDA_ARCH__ >= 800
WL_INLINE void convert_pair(f16* to, f32 low, f32 high) {
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(*as_words(to)) : "f"(high), "f"(low));
}
WL_INLINE void convert_pair(bf16* to, f32 low, f32 high) {
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(*as_words(to)) : "f"(high), "f"(low));
}
#else
template <class T>
WL_INLINE void convert_pair(T* to, f32 low, f32 high) {
  *as_words(to) = T(low).bits | u32(T(high).bits) << 16;
}
#endif
