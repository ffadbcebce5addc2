// The fragment primitives, over either library. Each GPU's own `fragments` file names the library `wmma`, and converts
// between its fragments and plain arrays of their elements.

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
