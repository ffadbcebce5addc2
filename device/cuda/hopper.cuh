// What sm_90 adds: transaction barriers, bulk copies, warpgroups, clusters and dependent launches.
// src/emit/instructions.cpp generates the matrix instructions, and the bulk copies of each rank.

//@ TensorMap
struct alignas(64) TensorMap {
  u64 opaque[16];
};

//@ barrier_init
WL_INLINE void barrier_init(i64* barrier, i32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}

//@ barrier_init_fence
WL_INLINE void barrier_init_fence() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

//@ barrier_expect
// Arrives, and makes the phase wait for so many bytes of bulk copies too.
WL_INLINE void barrier_expect(i64* barrier, i32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

//@ barrier_arrive
WL_INLINE void barrier_arrive(i64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

//@ barrier_arrive_after_copies
WL_INLINE void barrier_arrive_after_copies(i64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

//@ cluster_address
// The same place in the shared memory of the cluster's block `rank`.
WL_INLINE u32 cluster_address(const void* pointer, i32 rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

//@ barrier_arrive_at
WL_INLINE void barrier_arrive_at(i64* barrier, i32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(cluster_address(barrier, rank)) : "memory");
}

//@ barrier_wait
// Waits for the end of the phase of this parity.
WL_INLINE void barrier_wait(i64* barrier, i32 parity) {
  for (u32 done = 0, tries = 0; done == 0; ++tries) {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done)
                 : "r"(shared_address(barrier)), "r"(parity)
                 : "memory");
#ifdef WARPLOOM_WATCHDOG
    if (tries > 1u << 20) asm volatile("trap;");
#endif
  }
}

//@ bulk_commit
WL_INLINE void bulk_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

//@ bulk_wait_read
template <int Pending>
WL_INLINE void bulk_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

//@ await_progress
// A negative flag is that of a block which has ended, and says how much further back to ask.
WL_INLINE i32 await_progress(i32* own, i32* back, i32 least) {
  i32 seen = -1;
  for ([[maybe_unused]] u32 tries = 0; seen < least; ++tries) {
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(own - *back) : "memory");
    if (seen < 0) *back -= seen;
#ifdef WARPLOOM_WATCHDOG
    if (tries > 1u << 24) asm volatile("trap;");
#endif
  }
  asm volatile("fence.proxy.async.global;" ::: "memory");
  return seen;
}

//@ publish_progress
template <int Pending>
WL_INLINE void publish_progress(i32* flag, i32 value) {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(Pending) : "memory");
  asm volatile("st.release.gpu.b32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

//@ end_progress
WL_INLINE void end_progress(i32* own, i32 back) {
  constexpr i32 all = 0x7FFFFFFF;
  const bool is_first = back == 0 || await_progress(own, &back, 0) == all;
  publish_progress<0>(own, is_first ? all : -back);
}

//@ prefetch_tensor_map
WL_INLINE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

//@ fence_async_proxy
WL_INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//@ matrix_descriptor
template <u64 LeadingBytes, u64 StrideBytes, int SwizzleBytes>
WL_INLINE i64 matrix_descriptor(const void* tile) {
  constexpr u64 mode = SwizzleBytes == 128 ? 1 : SwizzleBytes == 64 ? 2 : SwizzleBytes == 32 ? 3 : 0;
  return i64((shared_address(tile) & 0x3FFFF) >> 4 | LeadingBytes >> 4 << 16 | StrideBytes >> 4 << 32 | mode << 62);
}

//@ wgmma_fence
WL_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

//@ wgmma_commit
WL_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

//@ wgmma_wait
template <int Pending>
WL_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

//@ pin_registers
// Keeps the compiler from moving uses of these registers across a wgmma fence or wait.
template <int Count>
WL_INLINE void pin_registers(f32* registers) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}
template <int Count>
WL_INLINE void pin_registers(void* registers) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(as_words(registers)[i])::"memory");
}

//@ claim_registers
// Gives these registers a definition at no cost. Without one, ptxas may run the wgmmas that fill them one at a time.
template <int Count>
WL_INLINE void claim_registers(f32* registers) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "=f"(registers[i])::"memory");
}

//@ grow_registers
template <int Count>
WL_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

//@ shrink_registers
template <int Count>
WL_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

//@ sync_cluster
WL_INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

//@ meet_cluster
// Waits for the cluster's threads without releasing this thread's writes, which would wait for them to land.
WL_INLINE void meet_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

//@ cluster_read
template <int Bytes>
WL_INLINE void cluster_read(void* to, const void* from, i32 rank) {
  const u32 address = cluster_address(from, rank);
  u32* const words = as_words(to);
  if constexpr (Bytes == 16) {
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.shared::cluster.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(address)
                 : "memory");
  } else {
    static_assert(Bytes == 4);
    asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(words[0]) : "r"(address) : "memory");
  }
}

//@ wait_for_previous_kernel
WL_INLINE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

//@ release_next_kernel
WL_INLINE void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
