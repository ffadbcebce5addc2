// Fragments of nvcuda::wmma, kept between calls as plain arrays of their elements.

//@ Fragment to_fragment from_fragment load_fragment
#include <mma.h>
namespace wmma = nvcuda::wmma;
// clang-format off
template <class T> struct Element { using type = T; };
template <> struct Element<f16> { using type = __half; };
template <> struct Element<bf16> { using type = __nv_bfloat16; };
template <int ColumnMajor> struct Order { using type = wmma::row_major; };
template <> struct Order<1> { using type = wmma::col_major; };
// clang-format on
template <class Role, class T, class Layout = void>
using Fragment = wmma::fragment<Role, 16, 16, 16, typename Element<T>::type, Layout>;
template <class F, class T>
WL_INLINE F to_fragment(const T* registers) {
  F fragment;
  memcpy(fragment.x, registers, sizeof fragment.x);
  return fragment;
}
template <class F, class T>
WL_INLINE void from_fragment(T* registers, const F& fragment) {
  memcpy(registers, fragment.x, sizeof fragment.x);
}
template <class F, class T, class... Layout>
WL_INLINE void load_fragment(T* registers, const T* memory, i64 leading, Layout... layout) {
  F fragment;
  wmma::load_matrix_sync(fragment, reinterpret_cast<const typename Element<T>::type*>(memory), u32(leading), layout...);
  from_fragment(registers, fragment);
}
