// Indices, shuffles, barriers and atomics.

//@ thread_index
template <int Axis>
WL_INLINE i32 thread_index() {
  if (Axis == 0) return i32(__builtin_amdgcn_workitem_id_x());
  return i32(Axis == 1 ? __builtin_amdgcn_workitem_id_y() : __builtin_amdgcn_workitem_id_z());
}

//@ block_index
template <int Axis>
WL_INLINE i32 block_index() {
  if (Axis == 0) return i32(__builtin_amdgcn_workgroup_id_x());
  return i32(Axis == 1 ? __builtin_amdgcn_workgroup_id_y() : __builtin_amdgcn_workgroup_id_z());
}

//@ block_count
// The hardware counts a grid in threads.
template <int Axis>
WL_INLINE i32 block_count() {
  if (Axis == 0) return i32(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x());
  if (Axis == 1) return i32(__builtin_amdgcn_grid_size_y() / __builtin_amdgcn_workgroup_size_y());
  return i32(__builtin_amdgcn_grid_size_z() / __builtin_amdgcn_workgroup_size_z());
}

//@ warp_uniform
WL_INLINE i32 warp_uniform(i32 x) { return __builtin_amdgcn_readfirstlane(x); }

//@ shuffle_from
template <class T>
WL_INLINE T shuffle_from(T x, i32 lane) {
  if constexpr (sizeof(T) == 8) {
    const auto halves = bit_cast<Vector<i32, 2>>(x);
    return bit_cast<T>(Vector<i32, 2>{shuffle_from<i32>(halves[0], lane), shuffle_from<i32>(halves[1], lane)});
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * lane, bit_cast<i32>(x)));
  } else {
    return T(shuffle_from(i32(x), lane));
  }
}

//@ shuffle_xor
template <class T>
WL_INLINE T shuffle_xor(T x, i32 mask) {
  return shuffle_from(x, i32(__builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0))) ^ mask);
}

//@ sync_warp
WL_INLINE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

//@ sync_block
WL_INLINE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

//@ sync_shared
// Unlike `sync_block`, it leaves loads from global memory in flight.
WL_INLINE void sync_shared() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

//@ sync_block_any
// No instruction does this, and tiles may fill shared memory, so its first byte is borrowed and put back.
// The launch must therefore have at least one byte.
WL_INLINE bool sync_block_any(bool flag) {
  u8& vote = *shared_array<u8>(0, 1);
  const bool leads = (thread_index<0>() | thread_index<1>() | thread_index<2>()) == 0;
  u8 borrowed = 0;
  sync_block();
  if (leads) borrowed = vote, vote = 0;
  sync_block();
  if (flag) vote = 1;
  sync_block();
  const bool any = vote != 0;
  sync_block();
  if (leads) vote = borrowed;
  sync_block();
  return any;
}

//@ atomic_update
template <class T, class Update>
WL_INLINE void atomic_update(T* target, Update update) {
  T seen = __hip_atomic_load(target, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  while (!__hip_atomic_compare_exchange_weak(target, &seen, update(seen), __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                             __HIP_MEMORY_SCOPE_AGENT)) {
  }
}

//@ atomic_add
template <class T>
WL_INLINE void atomic_add(T* target, T x) {
  __hip_atomic_fetch_add(target, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

//@ atomic_min
template <class T>
WL_INLINE void atomic_min(T* target, T x) {
  if constexpr (__is_integral(T)) {
    __hip_atomic_fetch_min(target, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  } else {
    atomic_update(target, [x](T old) { return min(old, x); });
  }
}

//@ atomic_max
template <class T>
WL_INLINE void atomic_max(T* target, T x) {
  if constexpr (__is_integral(T)) {
    __hip_atomic_fetch_max(target, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  } else {
    atomic_update(target, [x](T old) { return max(old, x); });
  }
}

//@ atomic_mul
template <class T>
WL_INLINE void atomic_mul(T* target, T x) {
  atomic_update(target, [x](T old) { return old * x; });
}

//@ count_arrival
// True for the last of `count` to arrive, whose increment wraps the counter to zero for the next launch.
WL_INLINE bool count_arrival(i32* counter, i32 count) {
  const u32 last = u32(count - 1);
  return __builtin_amdgcn_atomic_inc32(reinterpret_cast<u32*>(counter), last, __ATOMIC_ACQ_REL, "agent") == last;
}

//@ take_ticket
WL_INLINE i32 take_ticket(i32* counter, i32 count) {
  return i32(__builtin_amdgcn_atomic_inc32(reinterpret_cast<u32*>(counter), u32(count - 1), __ATOMIC_RELAXED, "agent"));
}

//@ raise_flag
WL_INLINE void raise_flag(i32* flag) { __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT); }

//@ wait_for_flag
WL_INLINE void wait_for_flag(i32* flag) {
  while (__hip_atomic_load(flag, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT) == 0) __builtin_amdgcn_s_sleep(1);
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
}

//@ rank_among_equal
template <int Bits>
WL_INLINE i32 rank_among_equal(i32 value) {
  u64 equal = __builtin_amdgcn_ballot_w64(true);
#pragma unroll
  for (int bit = 0; bit < Bits; ++bit) {
    const bool set = (value & 1 << bit) != 0;
    const u64 votes = __builtin_amdgcn_ballot_w64(set);
    equal &= set ? votes : ~votes;
  }
  const u32 lower = __builtin_amdgcn_mbcnt_hi(u32(equal >> 32), __builtin_amdgcn_mbcnt_lo(u32(equal), 0));
  return i32(lower) + 256 * __builtin_popcountll(equal);
}
