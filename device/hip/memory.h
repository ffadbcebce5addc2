// Shared memory (LDS) and wide accesses.

//@ shared_array
template <class T>
WL_INLINE T* shared_array(i32 byte_offset, i32 /*count*/) {
  extern __attribute__((shared, aligned(1024))) u8 shared_memory[];
  return reinterpret_cast<T*>(shared_memory + byte_offset);
}

//@ Unit
// What one access of so many bytes moves. A vector may alias any type.
// clang-format off
template <int Bytes> struct Unit { using type = Vector<u32, Bytes / 4>; };
template <> struct Unit<2> { using type = Vector<u16, 1>; };
template <> struct Unit<1> { using type = u8; };
// clang-format on

//@ copy_or_zero zeros_to_copy
// Choosing the address needs no branch, and nothing waits for the load.
__attribute__((device, weak, aligned(16))) u8 zeros_to_copy[16];
template <int Bytes>
WL_INLINE void copy_or_zero(void* to, const void* from, bool valid) {
  static_assert(Bytes <= sizeof zeros_to_copy);
  copy_bytes<Bytes>(to, valid ? from : zeros_to_copy);
}

//@ report_fault
WL_INLINE i32 report_fault(i32* faults, i32 code) {
  __hip_atomic_store(faults, code, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  return 0;
}
