// The fragment primitives, over the library that each GPU's own `fragments` file calls `wmma`.
// Between calls, a fragment is kept as a plain array of its elements.

//@ Fragment
template <class Role, class T, class Layout = void>
using Fragment = wmma::fragment<Role, 16, 16, 16, typename Element<T>::type, Layout>;

//@ Order
// clang-format off
template <int ColumnMajor> struct Order { using type = wmma::row_major; };
template <> struct Order<1> { using type = wmma::col_major; };
// clang-format on

//@ to_fragment
template <class F, class T>
WL_INLINE F to_fragment(const T* registers) {
  F fragment;
  memcpy(static_cast<void*>(&fragment), registers, F::num_elements * sizeof(T));
  return fragment;
}

//@ from_fragment
template <class F, class T>
WL_INLINE void from_fragment(T* registers, const F& fragment) {
  memcpy(static_cast<void*>(registers), &fragment, F::num_elements * sizeof(T));
}

//@ load_fragment
template <class F, class T, class... Layout>
WL_INLINE void load_fragment(T* registers, const T* memory, i64 leading, Layout... layout) {
  F fragment;
  wmma::load_matrix_sync(fragment, reinterpret_cast<const typename Element<T>::type*>(memory), u32(leading), layout...);
  from_fragment(registers, fragment);
}

//@ fragment_load_a
template <int ColumnMajor, class T>
WL_INLINE void fragment_load_a(T* registers, const T* memory, i64 leading) {
  load_fragment<Fragment<wmma::matrix_a, T, typename Order<ColumnMajor>::type>>(registers, memory, leading);
}

//@ fragment_load_b
template <int ColumnMajor, class T>
WL_INLINE void fragment_load_b(T* registers, const T* memory, i64 leading) {
  load_fragment<Fragment<wmma::matrix_b, T, typename Order<ColumnMajor>::type>>(registers, memory, leading);
}

//@ fragment_load_accumulator
template <int ColumnMajor, class T>
WL_INLINE void fragment_load_accumulator(T* registers, const T* memory, i64 leading) {
  load_fragment<Fragment<wmma::accumulator, T>>(registers, memory, leading,
                                                ColumnMajor ? wmma::mem_col_major : wmma::mem_row_major);
}

//@ fragment_store_accumulator
template <int ColumnMajor, class T>
WL_INLINE void fragment_store_accumulator(T* memory, const T* registers, i64 leading) {
  wmma::store_matrix_sync(memory, to_fragment<Fragment<wmma::accumulator, T>>(registers), u32(leading),
                          ColumnMajor ? wmma::mem_col_major : wmma::mem_row_major);
}

//@ fragment_mma
template <int ColumnMajorA, int ColumnMajorB, class Sum, class T>
WL_INLINE void fragment_mma(Sum* d, const T* a, const T* b) {
  auto sum = to_fragment<Fragment<wmma::accumulator, Sum>>(d);
  wmma::mma_sync(sum, to_fragment<Fragment<wmma::matrix_a, T, typename Order<ColumnMajorA>::type>>(a),
                 to_fragment<Fragment<wmma::matrix_b, T, typename Order<ColumnMajorB>::type>>(b), sum);
  from_fragment(d, sum);
}
