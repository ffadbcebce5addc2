// Attributes, vectors and conversions. Nothing here needs HIP's headers, and all of it may follow them.

//@ WL_INLINE
// Each product and each sum rounds by itself, which hipcc's defaults would not have.
#pragma clang fp contract(off)
#define WL_INLINE __attribute__((device, always_inline)) inline
#ifndef __global__
#define __global__ __attribute__((global))
#define WL_BOUNDS(threads, waves, ...) amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(waves)
#define __launch_bounds__(...) __attribute__((WL_BOUNDS(__VA_ARGS__, 1, 1)))
#endif

//@ Vector
template <class T, int Count>
using Vector = T __attribute__((ext_vector_type(Count)));

//@ f16
struct f16 {
  u16 bits;
  f16() = default;
  WL_INLINE explicit f16(f32 x) : bits(bit_cast<u16>(_Float16(x))) {}
  WL_INLINE explicit operator f32() const { return f32(bit_cast<_Float16>(bits)); }
};

//@ bf16
struct bf16 {
  u16 bits;
  bf16() = default;
  WL_INLINE explicit bf16(f32 x) : bits(bit_cast<u16>(__bf16(x))) {}
  WL_INLINE explicit operator f32() const { return bit_cast<f32>(u32(bits) << 16); }
};

//@ convert_pair
template <class T>
WL_INLINE void convert_pair(T* to, f32 low, f32 high) {
  *reinterpret_cast<Vector<u16, 2>*>(to) = {T(low).bits, T(high).bits};
}

//@ fast_exp2
WL_INLINE f32 fast_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }

//@ fast_log2
WL_INLINE f32 fast_log2(f32 x) { return __builtin_amdgcn_logf(x); }

//@ fast_reciprocal
WL_INLINE f32 fast_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }

//@ fast_sqrt
WL_INLINE f32 fast_sqrt(f32 x) { return __builtin_amdgcn_sqrtf(x); }

//@ fast_rsqrt
WL_INLINE f32 fast_rsqrt(f32 x) { return __builtin_amdgcn_rsqf(x); }
