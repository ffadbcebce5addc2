// Shared memory, and copies by threads.

//@ shared_array
template <class T>
WL_INLINE T* shared_array(i32 byte_offset, i32 /*count*/) {
  extern __shared__ __align__(1024) u8 shared_memory[];
  return reinterpret_cast<T*>(shared_memory + byte_offset);
}

//@ shared_address
WL_INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

//@ as_words
WL_INLINE u32* as_words(void* pointer) { return static_cast<u32*>(pointer); }
WL_INLINE const u32* as_words(const void* pointer) { return static_cast<const u32*>(pointer); }

//@ Unit
// What one access of so many bytes moves.
// clang-format off
template <int Bytes> struct Unit { struct type { uint4 parts[Bytes / 16]; }; };
template <> struct Unit<16> { using type = uint4; };
template <> struct Unit<8> { using type = u64; };
template <> struct Unit<4> { using type = u32; };
template <> struct Unit<2> { using type = u16; };
template <> struct Unit<1> { using type = u8; };
// clang-format on

//@ report_fault
WL_INLINE i32 report_fault(i32* faults, i32 code) {
  *static_cast<volatile i32*>(faults) = code;
  return 0;
}

//@ copy_or_zero
// Where there is no cp.async. The load is predicated, so nothing waits for it.
template <int Bytes>
WL_INLINE void copy_or_zero(void* to, const void* from, bool valid) {
  using T = typename Unit<Bytes>::type;
  *static_cast<T*>(to) = valid ? *static_cast<const T*>(from) : T{};
}

//@ copy_async
// Reads only the first `valid` bytes, and fills the rest with zeros.
template <int Bytes>
WL_INLINE void copy_async(void* to, const void* from, i32 valid) {
  const u32 shared = shared_address(to);
  const u64 global = __cvta_generic_to_global(from);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared), "l"(global), "r"(valid)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared), "l"(global), "r"(valid), "n"(Bytes)
                 : "memory");
  }
}

//@ copy_async_part
// Only the bytes from `begin` to `end` are wanted. Zeros follow them.
template <int Bytes, int ThroughL1>
WL_INLINE void copy_async_part(void* to, const void* from, i32 /*begin*/, i32 end) {
  const u32 shared = shared_address(to);
  const u64 global = __cvta_generic_to_global(from);
  if constexpr (ThroughL1 != 0) {
    asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], %3, %2;" ::"r"(shared), "l"(global), "r"(end),
                 "n"(Bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], %3, %2;" ::"r"(shared), "l"(global), "r"(end),
                 "n"(Bytes)
                 : "memory");
  }
}

//@ copy_async_commit
WL_INLINE void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//@ copy_async_wait
template <int Pending>
WL_INLINE void copy_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
