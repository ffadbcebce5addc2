// The primitives that every target has.

//@ argument_at
template <class T>
WL_INLINE T argument_at(const void* place) {
  T value;
  __builtin_memcpy(&value, place, sizeof value);
  return value;
}

//@ copy_bytes
template <int Bytes>
WL_INLINE void copy_bytes(void* to, const void* from) {
  __builtin_memcpy(to, from, Bytes);
}

//@ zero_bytes
template <int Bytes>
WL_INLINE void zero_bytes(void* to) {
  __builtin_memset(to, 0, Bytes);
}

//@ convert_pair
template <class T>
WL_INLINE void convert_pair(T* to, f32 low, f32 high) {
  to[0] = T(low);
  to[1] = T(high);
}

//@ report_fault
WL_INLINE i32 report_fault(i32* faults, i32 code) {
  __atomic_store_n(faults, code, __ATOMIC_RELAXED);
  return 0;
}

//@ multiply_add
// Rounded once, unless the processor has no instruction for that: the library's would be ten times slower.
#if defined(__FMA__) || defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
WL_INLINE f32 multiply_add(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
WL_INLINE f64 multiply_add(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
#else
WL_INLINE f32 multiply_add(f32 a, f32 b, f32 c) { return a * b + c; }
WL_INLINE f64 multiply_add(f64 a, f64 b, f64 c) { return a * b + c; }
#endif

//@ Lane
// Integer sums wrap.
template <class T>
struct Lane {
  using type = T;
};
template <>
struct Lane<i32> {
  using type = u32;
};

//@ outer_products
// Adds to `sums` the outer product of each of `steps` columns of `a` with that row of `b`, all in vector registers.
// Vectors have no function for a fused multiply-add, so here alone the compiler is told to fuse.
template <int Rows, int Columns, int Stride, class T>
__attribute__((optimize("fp-contract=fast"))) void outer_products(T* sums, const T* a, const T* b, i64 steps,
                                                                  bool accumulate) {
#pragma clang fp contract(fast)
  using Scalar = typename Lane<T>::type;
  typedef Scalar Vector __attribute__((vector_size(Columns / 2 * sizeof(T)), aligned(sizeof(T))));
  Vector left[Rows] = {}, right[Rows] = {};
  Vector* out = (Vector*)sums;
#pragma GCC unroll 16
  for (int row = 0; row < Rows; ++row) __builtin_prefetch(&out[2 * row], 1), __builtin_prefetch(&out[2 * row + 1], 1);
#pragma GCC unroll 4
  for (i64 step = 0; step < steps; ++step) {
    const Vector* b_row = (const Vector*)&b[step * Columns];
    const Vector b_left = b_row[0], b_right = b_row[1];
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
      const Scalar factor = a[row * Stride + step];
      left[row] += factor * b_left;
      right[row] += factor * b_right;
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < Rows; ++row) {
    out[2 * row] = accumulate ? out[2 * row] + left[row] : left[row];
    out[2 * row + 1] = accumulate ? out[2 * row + 1] + right[row] : right[row];
  }
}
