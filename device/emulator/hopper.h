// What sm_90 adds: transaction barriers, bulk copies, warpgroups, clusters and dependent launches.
#pragma once

#include "primitives.h"

namespace wl {

struct TensorMap {
  u64 opaque[16];
};

WL_PRIMITIVE void barrier_init(i64* barrier, i32 count) { WL_EMULATE.barrier_init(barrier, count); }
WL_PRIMITIVE void barrier_init_fence() { WL_EMULATE.barrier_init_fence(); }
WL_PRIMITIVE void barrier_expect(i64* barrier, i32 bytes) { WL_EMULATE.barrier_arrive(barrier, bytes); }
WL_PRIMITIVE void barrier_arrive(i64* barrier) { WL_EMULATE.barrier_arrive(barrier, 0); }
WL_PRIMITIVE void barrier_arrive_at(i64* barrier, i32 rank) { WL_EMULATE.barrier_arrive_at(barrier, rank); }
WL_PRIMITIVE void barrier_arrive_after_copies(i64* barrier) { WL_EMULATE.barrier_arrive_after_copies(barrier); }
WL_PRIMITIVE void barrier_wait(i64* barrier, i32 parity) { WL_EMULATE.barrier_wait(barrier, parity); }

template <class... Coordinates>
WL_PRIMITIVE void bulk_load(void* to, const TensorMap& map, i64* barrier, Coordinates... coordinates) {
  const i32 origin[] = {i32(coordinates)...};
  WL_EMULATE.bulk_load(to, &map, barrier, origin, sizeof...(coordinates));
}
template <class... Coordinates>
WL_PRIMITIVE void bulk_multicast(void* to, const TensorMap& map, i64* barrier, i32 ranks, Coordinates... coordinates) {
  const i32 origin[] = {i32(coordinates)...};
  WL_EMULATE.bulk_multicast(to, &map, barrier, ranks, origin, sizeof...(coordinates));
}
template <class... Rest>
WL_PRIMITIVE void bulk_load_once(void* to, const TensorMap& map, Rest... rest) {
  bulk_load(to, map, rest...);
}
template <class... Rest>
WL_PRIMITIVE void bulk_multicast_once(void* to, const TensorMap& map, Rest... rest) {
  bulk_multicast(to, map, rest...);
}
template <class... Coordinates>
WL_PRIMITIVE void bulk_prefetch(const TensorMap& map, Coordinates... coordinates) {
  const i32 origin[] = {i32(coordinates)...};
  WL_EMULATE.bulk_prefetch(&map, origin, sizeof...(coordinates));
}
template <class... Coordinates>
WL_PRIMITIVE void bulk_store(const TensorMap& map, const void* from, Coordinates... coordinates) {
  const i32 origin[] = {i32(coordinates)...};
  WL_EMULATE.bulk_store(&map, from, origin, sizeof...(coordinates));
}
template <class... Coordinates>
WL_PRIMITIVE void bulk_add(const TensorMap& map, const void* from, Coordinates... coordinates) {
  const i32 origin[] = {i32(coordinates)...};
  WL_EMULATE.bulk_add(&map, from, origin, sizeof...(coordinates));
}
// Every block that started earlier has finished, as on a device that holds one block at a time.
WL_PRIMITIVE i32 await_progress(i32* own, const i32* back, i32 least) {
  i32* flag = own - *back;
  WL_EMULATE.access(flag, 4, 4, WlUse::atomic);
  if (*flag < least) WL_EMULATE.refuse("deadlock", "waits for progress that no earlier block has published");
  return *flag;
}
template <int Pending>
WL_PRIMITIVE void publish_progress(i32* flag, i32 value) {
  WL_EMULATE.bulk_wait_read(Pending);
  WL_EMULATE.access(flag, 4, 4, WlUse::atomic);
  *flag = value;
}
WL_PRIMITIVE void end_progress(i32* own, i32 back) {
  constexpr i32 all = 0x7FFFFFFF;
  publish_progress<0>(own, back == 0 ? all : await_progress(own, &back, all));
}
WL_PRIMITIVE void bulk_commit() { WL_EMULATE.bulk_commit(); }
template <int Pending>
WL_PRIMITIVE void bulk_wait_read() {
  WL_EMULATE.bulk_wait_read(Pending);
}
WL_PRIMITIVE void prefetch_tensor_map(const TensorMap&) {}
WL_PRIMITIVE void fence_async_proxy() { WL_EMULATE.fence_async_proxy(); }

template <int LeadingBytes, int StrideBytes, int SwizzleBytes>
WL_PRIMITIVE i64 matrix_descriptor(const void* tile) {
  return WL_EMULATE.matrix_descriptor(tile, LeadingBytes, StrideBytes, SwizzleBytes);
}
WL_PRIMITIVE void wgmma_fence() { WL_EMULATE.wgmma_fence(); }
WL_PRIMITIVE void wgmma_commit() { WL_EMULATE.wgmma_commit(); }
template <int Pending>
WL_PRIMITIVE void wgmma_wait() {
  WL_EMULATE.wgmma_wait(Pending);
}
template <int Count>
WL_PRIMITIVE void pin_registers(void*) {}
template <int Count>
WL_PRIMITIVE void claim_registers(void*) {}

/// The emulator expands these for each wgmma that a source names.
#define WL_WGMMA(name, number)                                                                  \
  template <int TransposedA, int TransposedB>                                                   \
  WL_PRIMITIVE void name(void* accumulator, i64 a, i64 b, bool accumulate) {                    \
    WL_EMULATE.wgmma(number, accumulator, nullptr, a, b, TransposedA, TransposedB, accumulate); \
  }
#define WL_WGMMA_RS(name, number)                                                    \
  template <int TransposedB>                                                         \
  WL_PRIMITIVE void name(void* accumulator, const void* a, i64 b, bool accumulate) { \
    WL_EMULATE.wgmma(number, accumulator, a, 0, b, false, TransposedB, accumulate);  \
  }

template <int Count>
WL_PRIMITIVE void grow_registers() {
  WL_EMULATE.set_registers(Count, true);
}
template <int Count>
WL_PRIMITIVE void shrink_registers() {
  WL_EMULATE.set_registers(Count, false);
}

WL_PRIMITIVE void sync_cluster() { WL_EMULATE.sync_cluster(); }
WL_PRIMITIVE void meet_cluster() { WL_EMULATE.meet_cluster(); }
template <int Bytes>
WL_PRIMITIVE void cluster_read(void* to, const void* from, i32 rank) {
  WL_EMULATE.cluster_read(to, from, Bytes, rank);
}

WL_PRIMITIVE void wait_for_previous_kernel() { WL_EMULATE.wait_for_previous_kernel(); }
WL_PRIMITIVE void release_next_kernel() {}

}  // namespace wl
