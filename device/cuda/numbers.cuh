// Conversions by the hardware's instructions. Needs sm_80.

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
  WL_INLINE explicit bf16(f32 x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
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

//@ convert_pair
WL_INLINE void convert_pair(f16* to, f32 low, f32 high) {
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(*as_words(to)) : "f"(high), "f"(low));
}
WL_INLINE void convert_pair(bf16* to, f32 low, f32 high) {
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(*as_words(to)) : "f"(high), "f"(low));
}
