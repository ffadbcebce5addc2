// Indices, shuffles, barriers and atomics.

//@ thread_index
template <int Axis>
WL_INLINE i32 thread_index() {
  return i32(Axis == 0 ? threadIdx.x : Axis == 1 ? threadIdx.y : threadIdx.z);
}

//@ block_index
template <int Axis>
WL_INLINE i32 block_index() {
  return i32(Axis == 0 ? blockIdx.x : Axis == 1 ? blockIdx.y : blockIdx.z);
}

//@ block_count
template <int Axis>
WL_INLINE i32 block_count() {
  return i32(Axis == 0 ? gridDim.x : Axis == 1 ? gridDim.y : gridDim.z);
}

//@ warp_uniform
WL_INLINE i32 warp_uniform(i32 x) { return __shfl_sync(~0u, x, 0); }

//@ shuffle_xor
template <class T>
WL_INLINE T shuffle_xor(T x, i32 mask) {
  return T(__shfl_xor_sync(~0u, x, mask));
}

//@ shuffle_from
template <class T>
WL_INLINE T shuffle_from(T x, i32 lane) {
  return T(__shfl_sync(~0u, x, lane));
}

//@ sync_warp
WL_INLINE void sync_warp() { __syncwarp(); }

//@ sync_block
WL_INLINE void sync_block() { __syncthreads(); }

//@ sync_shared
// This barrier leaves loads from global memory in flight anyway.
WL_INLINE void sync_shared() { __syncthreads(); }

//@ sync_block_any
WL_INLINE bool sync_block_any(bool flag) { return __syncthreads_or(flag) != 0; }

//@ sync_group
WL_INLINE void sync_group(i32 barrier, i32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

//@ arrive_group
WL_INLINE void arrive_group(i32 barrier, i32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

//@ sync_group_any
WL_INLINE bool sync_group_any(i32 barrier, i32 threads, bool flag) {
  i32 any;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(barrier), "r"(threads), "r"(i32(flag))
               : "memory");
  return any != 0;
}

//@ atomic_update
template <class T, class Update>
WL_INLINE void atomic_update(T* target, Update update) {
  using Bits = typename Unit<sizeof(T)>::type;
  Bits* const place = reinterpret_cast<Bits*>(target);
  for (Bits seen = *place;;) {
    const Bits found = atomicCAS(place, seen, bit_cast<Bits>(update(bit_cast<T>(seen))));
    if (found == seen) return;
    seen = found;
  }
}

//@ atomic_add
template <class T>
WL_INLINE void atomic_add(T* target, T x) {
  atomicAdd(target, x);
}
WL_INLINE void atomic_add(i64* target, i64 x) { atomicAdd(reinterpret_cast<u64*>(target), u64(x)); }

//@ atomic_mul
template <class T>
WL_INLINE void atomic_mul(T* target, T x) {
  atomic_update(target, [x](T old) { return old * x; });
}

//@ atomic_min
template <class T>
WL_INLINE void atomic_min(T* target, T x) {
  atomic_update(target, [x](T old) { return min(old, x); });
}
WL_INLINE void atomic_min(i32* target, i32 x) { atomicMin(target, x); }
WL_INLINE void atomic_min(i64* target, i64 x) { atomicMin(target, x); }

//@ atomic_max
template <class T>
WL_INLINE void atomic_max(T* target, T x) {
  atomic_update(target, [x](T old) { return max(old, x); });
}
WL_INLINE void atomic_max(i32* target, i32 x) { atomicMax(target, x); }
WL_INLINE void atomic_max(i64* target, i64 x) { atomicMax(target, x); }

//@ count_arrival
// True for the last of `count` to arrive, whose increment wraps the counter to zero for the next launch.
WL_INLINE bool count_arrival(i32* counter, i32 count) {
  i32 seen;
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(seen) : "l"(counter), "r"(count - 1) : "memory");
  return seen == count - 1;
}

//@ take_ticket
WL_INLINE i32 take_ticket(i32* counter, i32 count) {
  return i32(atomicInc(reinterpret_cast<u32*>(counter), count - 1));
}

//@ raise_flag
WL_INLINE void raise_flag(i32* flag) { asm volatile("st.release.gpu.b32 [%0], 1;" ::"l"(flag) : "memory"); }

//@ wait_for_flag
WL_INLINE void wait_for_flag(i32* flag) {
  for ([[maybe_unused]] u32 raised = 0, tries = 0; raised == 0; ++tries) {
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(raised) : "l"(flag) : "memory");
#ifdef WARPLOOM_WATCHDOG
    if (tries > 1u << 22) asm volatile("trap;");
#endif
  }
}

//@ rank_among_equal
// A vote on each bit is faster than the instruction that matches whole values.
template <int Bits>
WL_INLINE i32 rank_among_equal(i32 value) {
  u32 equal = ~0u;
#pragma unroll
  for (int bit = 0; bit < Bits; ++bit) {
    const bool set = (value & 1 << bit) != 0;
    const u32 votes = __ballot_sync(~0u, set);
    equal &= set ? votes : ~votes;
  }
  u32 lower;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
  return __popc(equal & lower) + 256 * __popc(equal);
}
