// Wide accesses, by each GPU's own `Unit`.

//@ copy_bytes
template <int Bytes, class T = typename Unit<Bytes>::type>
WL_INLINE void copy_bytes(void* to, const void* from) {
  *static_cast<T*>(to) = *static_cast<const T*>(from);
}

//@ misalignment
template <int Bytes>
WL_INLINE i32 misalignment(const void* address) {
  return i32(reinterpret_cast<u64>(address) % Bytes);
}

//@ zero_bytes
template <int Bytes, class T = typename Unit<Bytes>::type>
WL_INLINE void zero_bytes(void* to) {
  *static_cast<T*>(to) = T{};
}

//@ is_aligned
template <int Bytes>
WL_INLINE bool is_aligned(const void* pointer) {
  return reinterpret_cast<u64>(pointer) % Bytes == 0;
}
