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

//@ add_outer_products
#if defined(__AVX512F__)
constexpr int widest_vector_bytes = 64;
#elif defined(__AVX__)
constexpr int widest_vector_bytes = 32;
#else
constexpr int widest_vector_bytes = 16;
#endif

// Adds to `sums` the outer product of each of `steps` columns of `a` with that row of `b`, all in vector registers.
template <int Rows, int Columns, class T>
WL_INLINE void add_outer_products(T* sums, const T* a, i64 a_row, i64 a_step, const T* b, i64 b_step, i64 steps,
                                  bool accumulate) {
#pragma clang fp contract(fast)
  constexpr int Parts = Columns * sizeof(T) > widest_vector_bytes ? 2 : 1;
  using Scalar = typename Lane<T>::type;
  typedef Scalar Vector __attribute__((vector_size(Columns / Parts * sizeof(T)), aligned(sizeof(T))));
  Vector held[Rows * Parts] = {};
  Vector* out = (Vector*)sums;
#pragma GCC unroll 32
  for (int at = 0; at < Rows * Parts; ++at) __builtin_prefetch(&out[at], 1);
#pragma GCC unroll 4
  for (i64 step = 0; step < steps; ++step) {
    const Vector* b_row = (const Vector*)&b[step * b_step];
#pragma GCC unroll 32
    for (int at = 0; at < Rows * Parts; ++at)
      held[at] += Scalar(a[at / Parts * a_row + step * a_step]) * b_row[at % Parts];
  }
#pragma GCC unroll 32
  for (int at = 0; at < Rows * Parts; ++at) out[at] = accumulate ? out[at] + held[at] : held[at];
}

//@ outer_products
// Vectors have no function for a fused multiply-add, so for outer products alone the compiler is told to fuse.
template <int Rows, int Columns, int Stride, class T>
__attribute__((optimize("fp-contract=fast"))) void outer_products(T* sums, const T* a, const T* b, i64 steps,
                                                                  bool accumulate) {
  add_outer_products<Rows, Columns>(sums, a, Stride, 1, b, Columns, steps, accumulate);
}

//@ strided_outer_products
// For factors that are not packed. Strides that are variables take registers, so packed factors do without them.
template <int Rows, int Columns, class T>
__attribute__((optimize("fp-contract=fast"))) void strided_outer_products(T* sums, const T* a, i64 a_row, i64 a_step,
                                                                          const T* b, i64 b_step, i64 steps,
                                                                          bool accumulate) {
  if (a_step == 1) {
    add_outer_products<Rows, Columns>(sums, a, a_row, 1, b, b_step, steps, accumulate);
  } else {
    add_outer_products<Rows, Columns>(sums, a, a_row, a_step, b, b_step, steps, accumulate);
  }
}
