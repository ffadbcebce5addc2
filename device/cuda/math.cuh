// NVIDIA's own math library, which NVRTC has built in, and the hardware's approximations.

//@ mul
// Unless told otherwise, nvcc fuses a plain product with a sum in some places and not in others.
WL_INLINE f32 mul(f32 a, f32 b) { return __fmul_rn(a, b); }
WL_INLINE f64 mul(f64 a, f64 b) { return __dmul_rn(a, b); }

//@ multiply_add
WL_INLINE f32 multiply_add(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
WL_INLINE f64 multiply_add(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

//@ multiply_to_64_bits
// Written in C++, the product is split in two, or the values around it are carried in 64 bits.
WL_INLINE void multiply_to_64_bits(u32 a, u32 b, u32& low, u32& high) {
  asm("{.reg .b64 p; mul.wide.u32 p, %2, %3; mov.b64 {%0, %1}, p;}" : "=r"(low), "=r"(high) : "r"(a), "r"(b));
}

//@ min
// A NaN on either side wins.
template <class T>
WL_INLINE T min(T a, T b) {
  return a < b || a != a ? a : b;
}
#if __CUDA_ARCH__ >= 800
WL_INLINE f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

//@ max
// A NaN on either side wins.
template <class T>
WL_INLINE T max(T a, T b) {
  return a > b || a != a ? a : b;
}
#if __CUDA_ARCH__ >= 800
WL_INLINE f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

//@ abs
WL_INLINE f32 abs(f32 x) { return ::fabsf(x); }

//@ floor
WL_INLINE f32 floor(f32 x) { return ::floorf(x); }

//@ ceil
WL_INLINE f32 ceil(f32 x) { return ::ceilf(x); }

//@ round
WL_INLINE f32 round(f32 x) { return ::rintf(x); }

//@ sqrt
WL_INLINE f32 sqrt(f32 x) { return ::sqrtf(x); }

//@ rsqrt
WL_INLINE f32 rsqrt(f32 x) { return ::rsqrtf(x); }

//@ rsqrt_of_normal
WL_INLINE f32 rsqrt_of_normal(f32 x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ exp
WL_INLINE f32 exp(f32 x) { return ::expf(x); }

//@ exp2
WL_INLINE f32 exp2(f32 x) { return ::exp2f(x); }

//@ expm1
WL_INLINE f32 expm1(f32 x) { return ::expm1f(x); }

//@ log
WL_INLINE f32 log(f32 x) { return ::logf(x); }

//@ log1p
WL_INLINE f32 log1p(f32 x) { return ::log1pf(x); }

//@ tanh
WL_INLINE f32 tanh(f32 x) { return ::tanhf(x); }

//@ erf
WL_INLINE f32 erf(f32 x) { return ::erff(x); }

//@ log2
WL_INLINE f32 log2(f32 x) { return ::log2f(x); }

//@ log10
WL_INLINE f32 log10(f32 x) { return ::log10f(x); }

//@ sin
WL_INLINE f32 sin(f32 x) { return ::sinf(x); }

//@ cos
WL_INLINE f32 cos(f32 x) { return ::cosf(x); }

//@ fma
WL_INLINE f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }

//@ pow
WL_INLINE f32 pow(f32 x, f32 y) { return ::powf(x, y); }

//@ fmod
WL_INLINE f32 fmod(f32 x, f32 y) { return ::fmodf(x, y); }

//@ abs_f64
WL_INLINE f64 abs_f64(f64 x) { return ::fabs(x); }

//@ floor_f64
WL_INLINE f64 floor_f64(f64 x) { return ::floor(x); }

//@ ceil_f64
WL_INLINE f64 ceil_f64(f64 x) { return ::ceil(x); }

//@ round_f64
WL_INLINE f64 round_f64(f64 x) { return ::rint(x); }

//@ sqrt_f64
WL_INLINE f64 sqrt_f64(f64 x) { return ::sqrt(x); }

//@ rsqrt_f64
WL_INLINE f64 rsqrt_f64(f64 x) { return ::rsqrt(x); }

//@ exp_f64
WL_INLINE f64 exp_f64(f64 x) { return ::exp(x); }

//@ exp2_f64
WL_INLINE f64 exp2_f64(f64 x) { return ::exp2(x); }

//@ expm1_f64
WL_INLINE f64 expm1_f64(f64 x) { return ::expm1(x); }

//@ log_f64
WL_INLINE f64 log_f64(f64 x) { return ::log(x); }

//@ log2_f64
WL_INLINE f64 log2_f64(f64 x) { return ::log2(x); }

//@ log1p_f64
WL_INLINE f64 log1p_f64(f64 x) { return ::log1p(x); }

//@ tanh_f64
WL_INLINE f64 tanh_f64(f64 x) { return ::tanh(x); }

//@ erf_f64
WL_INLINE f64 erf_f64(f64 x) { return ::erf(x); }

//@ sin_f64
WL_INLINE f64 sin_f64(f64 x) { return ::sin(x); }

//@ cos_f64
WL_INLINE f64 cos_f64(f64 x) { return ::cos(x); }

//@ erfc_f64
WL_INLINE f64 erfc_f64(f64 x) { return ::erfc(x); }

//@ fma_f64
WL_INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

//@ pow_f64
WL_INLINE f64 pow_f64(f64 x, f64 y) { return ::pow(x, y); }

//@ fmod_f64
WL_INLINE f64 fmod_f64(f64 x, f64 y) { return ::fmod(x, y); }

//@ fast_exp2
WL_INLINE f32 fast_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ fast_log2
WL_INLINE f32 fast_log2(f32 x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ fast_tanh
WL_INLINE f32 fast_tanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ fast_sqrt
WL_INLINE f32 fast_sqrt(f32 x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ fast_rsqrt
WL_INLINE f32 fast_rsqrt(f32 x) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ fast_reciprocal
WL_INLINE f32 fast_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

//@ fast_gelu_tanh
WL_INLINE f32 fast_gelu_tanh(f32 x) {
  const f32 half = 0.5f * x;
  return multiply_add(half, fast_tanh(x * multiply_add(0.0356774081f * x, x, 0.797884561f)), half);
}
