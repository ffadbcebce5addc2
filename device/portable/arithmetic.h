// The language's operators, where they differ from those of C++.
#pragma once

#include "numbers.h"

namespace wl {

//@ as_unsigned
WL_INLINE u32 as_unsigned(i32 x) { return u32(x); }
WL_INLINE u64 as_unsigned(i64 x) { return u64(x); }

//@ seldom
WL_INLINE bool seldom(bool condition) { return __builtin_expect(condition, false); }

//@ wrapping_add
template <class T>
WL_INLINE T wrapping_add(T a, T b) {
  return T(as_unsigned(a) + as_unsigned(b));
}

//@ wrapping_sub
template <class T>
WL_INLINE T wrapping_sub(T a, T b) {
  return T(as_unsigned(a) - as_unsigned(b));
}

//@ wrapping_mul
template <class T>
WL_INLINE T wrapping_mul(T a, T b) {
  return T(as_unsigned(a) * as_unsigned(b));
}

//@ wrapping_negate
template <class T>
WL_INLINE T wrapping_negate(T x) {
  return T(0 - as_unsigned(x));
}

//@ wrapping_abs
template <class T>
WL_INLINE T wrapping_abs(T x) {
  return x < 0 ? wrapping_negate(x) : x;
}

//@ udiv
// Neither operand is negative, which makes division cheaper.
template <class T>
WL_INLINE T udiv(T a, T b) {
  return T(as_unsigned(a) / as_unsigned(b));
}

//@ umod
template <class T>
WL_INLINE T umod(T a, T b) {
  return T(as_unsigned(a) % as_unsigned(b));
}

//@ floor_div
template <class T>
WL_INLINE T floor_div(T a, T b) {
  if (b == 0) return 0;
  if (b == -1) return wrapping_negate(a);
  return a / b - T(a % b != 0 && (a < 0) != (b < 0));
}

//@ floor_mod
template <class T>
WL_INLINE T floor_mod(T a, T b) {
  if (b == 0 || b == -1) return 0;
  const T rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

//@ min
// A NaN on either side wins.
template <class T>
WL_INLINE T min(T a, T b) {
  return (a < b) | (a != a) ? a : b;
}

//@ max
// A NaN on either side wins.
template <class T>
WL_INLINE T max(T a, T b) {
  return (a > b) | (a != a) ? a : b;
}

//@ relu
template <class T>
WL_INLINE T relu(T x) {
  return max(x, T(0));
}

//@ endless
// The end of a loop that a `break` leaves.
template <class... Indices>
WL_INLINE i64 endless(Indices...) {
  return 1LL << 62;
}

//@ ordered_bits
// Integers in the order of the floats. The two zeros are equal, and so are all NaNs, which come last.
WL_INLINE i32 ordered_bits(f32 x) {
  const i32 size = bit_cast<i32>(x) & 0x7FFFFFFF;
  return size > 0x7F800000 ? 0x7FFFFFFF : bit_cast<i32>(x) < 0 ? -size : size;
}
WL_INLINE i64 ordered_bits(f64 x) {
  const i64 size = bit_cast<i64>(x) & 0x7FFFFFFFFFFFFFFF;
  return size > 0x7FF0000000000000 ? 0x7FFFFFFFFFFFFFFF : bit_cast<i64>(x) < 0 ? -size : size;
}

//@ least
#ifdef _OPENMP
#pragma omp declare reduction(least : i32, i64, f32, f64, bool : omp_out = min(omp_out, omp_in)) \
    initializer(omp_priv = omp_orig)
#endif

//@ greatest
#ifdef _OPENMP
#pragma omp declare reduction(greatest : i32, i64, f32, f64, bool : omp_out = max(omp_out, omp_in)) \
    initializer(omp_priv = omp_orig)
#endif

//@
}  // namespace wl
