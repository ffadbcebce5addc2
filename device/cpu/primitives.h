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
