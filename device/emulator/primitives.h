// The primitives of every GPU, and those of sm_80.
#pragma once

#include "../portable/portable.h"
#include "hooks.h"

#define WL_PRIMITIVE WL_UNWATCHED inline

namespace wl {

using WlUse = warploom::emulator::Use;
using WlIndex = warploom::emulator::Index;

// ---- Threads ----

template <int Axis>
WL_PRIMITIVE i32 thread_index() {
  return WL_EMULATE.index(WlIndex::thread, Axis);
}
template <int Axis>
WL_PRIMITIVE i32 block_index() {
  return WL_EMULATE.index(WlIndex::block, Axis);
}
template <int Axis>
WL_PRIMITIVE i32 block_count() {
  return WL_EMULATE.index(WlIndex::block_count, Axis);
}

template <class T>
WL_PRIMITIVE T shuffle_xor(T x, i32 mask) {
  WL_EMULATE.shuffle(&x, sizeof x, mask, true);
  return x;
}
template <class T>
WL_PRIMITIVE T shuffle_from(T x, i32 lane) {
  WL_EMULATE.shuffle(&x, sizeof x, lane, false);
  return x;
}
WL_PRIMITIVE i32 warp_uniform(i32 x) { return shuffle_from(x, 0); }

template <int Bits>
WL_PRIMITIVE i32 rank_among_equal(i32 value) {
  return WL_EMULATE.rank_among_equal(value & ((1 << Bits) - 1));
}

WL_PRIMITIVE void sync_warp() { WL_EMULATE.sync_warp(); }
WL_PRIMITIVE void sync_block() { WL_EMULATE.sync_block(false); }
WL_PRIMITIVE void sync_shared() { WL_EMULATE.sync_block(false); }
WL_PRIMITIVE bool sync_block_any(bool flag) { return WL_EMULATE.sync_block(flag); }
WL_PRIMITIVE void sync_group(i32 barrier, i32 threads) { WL_EMULATE.sync_group(barrier, threads, false, true); }
WL_PRIMITIVE void arrive_group(i32 barrier, i32 threads) { WL_EMULATE.sync_group(barrier, threads, false, false); }
WL_PRIMITIVE bool sync_group_any(i32 barrier, i32 threads, bool flag) {
  return WL_EMULATE.sync_group(barrier, threads, flag, true);
}

// ---- Atomics. No other thread runs between the check and the update. ----

#define WL_ATOMIC(name, value)                                      \
  template <class T>                                                \
  WL_PRIMITIVE void name(T* target, T x) {                          \
    WL_EMULATE.access(target, sizeof(T), sizeof(T), WlUse::atomic); \
    *target = value;                                                \
  }
WL_ATOMIC(atomic_add, *target + x)
WL_ATOMIC(atomic_mul, x** target)
WL_ATOMIC(atomic_min, min(*target, x))
WL_ATOMIC(atomic_max, max(*target, x))

WL_PRIMITIVE bool count_arrival(i32* counter, i32 count) {
  WL_EMULATE.access(counter, 4, 4, WlUse::atomic);
  const i32 seen = *counter;
  *counter = u32(seen) >= u32(count - 1) ? 0 : seen + 1;
  return seen == count - 1;
}

WL_PRIMITIVE i32 take_ticket(i32* counter, i32 count) {
  WL_EMULATE.access(counter, 4, 4, WlUse::atomic);
  const i32 seen = *counter;
  *counter = u32(seen) >= u32(count - 1) ? 0 : seen + 1;
  return seen;
}

WL_PRIMITIVE void raise_flag(i32* flag) {
  WL_EMULATE.access(flag, 4, 4, WlUse::atomic);
  *flag = 1;
}

// Every block that started earlier has finished, as on a device that holds one block at a time.
WL_PRIMITIVE void wait_for_flag(i32* flag) {
  WL_EMULATE.access(flag, 4, 4, WlUse::atomic);
  if (*flag == 0) WL_EMULATE.refuse("deadlock", "waits for a flag that no earlier block has raised");
}

WL_PRIMITIVE i32 report_fault(i32* faults, i32 code) {
  WL_EMULATE.access(faults, 4, 4, WlUse::atomic);
  *faults = code;
  return 0;
}

// ---- Memory ----

template <class T>
WL_PRIMITIVE T* shared_array(i32 byte_offset, i32 count) {
  return static_cast<T*>(WL_EMULATE.shared_array(byte_offset, count * sizeof(T), sizeof(T)));
}

template <int Bytes>
WL_PRIMITIVE i32 misalignment(const void* address) {
  return i32(u64(address) % Bytes);
}
template <int Bytes>
WL_PRIMITIVE bool is_aligned(const void* address) {
  return misalignment<Bytes>(address) == 0;
}

template <int Bytes>
WL_PRIMITIVE void copy_bytes(void* to, const void* from) {
  WL_EMULATE.access(from, Bytes, Bytes, WlUse::read);
  WL_EMULATE.access(to, Bytes, Bytes, WlUse::write);
  __builtin_memmove(to, from, Bytes);
}

template <int Bytes>
WL_PRIMITIVE void zero_bytes(void* to) {
  WL_EMULATE.access(to, Bytes, Bytes, WlUse::write);
  __builtin_memset(to, 0, Bytes);
}

template <int Bytes>
WL_PRIMITIVE void copy_or_zero(void* to, const void* from, bool valid) {
  valid ? copy_bytes<Bytes>(to, from) : zero_bytes<Bytes>(to);
}

template <class T>
WL_PRIMITIVE void convert_pair(T* to, f32 low, f32 high) {
  const T pair[] = {T(low), T(high)};
  copy_bytes<sizeof pair>(to, pair);
}

template <int Bits, class T>
WL_PRIMITIVE void widen_fields(T* to, i32 low, i32 low_shift, i32 low_addend, i32 high, i32 high_shift,
                               i32 high_addend) {
  constexpr i32 mask = (1 << Bits) - 1;
  convert_pair(to, f32((low >> low_shift & mask) + low_addend), f32((high >> high_shift & mask) + high_addend));
}

template <class T, class Byte>
WL_PRIMITIVE void widen_pair(T* to, Byte low, Byte high) {
  convert_pair(to, f32(low), f32(high));
}
template <class T, class Byte>
WL_PRIMITIVE void widen_bytes(T* to, const Byte* bytes, i32 low, i32 high) {
  widen_pair(to, bytes[low], bytes[high]);
}

template <class T>
WL_PRIMITIVE void scale_pair(T* pair, T low, T high) {
  convert_pair(pair, f32(pair[0]) * f32(low), f32(pair[1]) * f32(high));
}

template <int Bytes>
WL_PRIMITIVE void copy_async(void* to, const void* from, i32 valid) {
  WL_EMULATE.copy_async(to, from, Bytes, 0, valid);
}
template <int Bytes, int ThroughL1>
WL_PRIMITIVE void copy_async_part(void* to, const void* from, i32 begin, i32 end) {
  WL_EMULATE.copy_async(to, from, Bytes, begin, end);
}
WL_PRIMITIVE void copy_async_commit() { WL_EMULATE.copy_async_commit(); }
template <int Pending>
WL_PRIMITIVE void copy_async_wait() {
  WL_EMULATE.copy_async_wait(Pending);
}

// ---- Matrices ----

template <int Count, int Transposed>
WL_PRIMITIVE void load_matrices(void* registers, const void* row) {
  WL_EMULATE.move_matrices(registers, const_cast<void*>(row), Count, Transposed, WlUse::read);
}
template <int Count, int Transposed>
WL_PRIMITIVE void store_matrices(void* row, const void* registers) {
  WL_EMULATE.move_matrices(const_cast<void*>(registers), row, Count, Transposed, WlUse::write);
}

/// The emulator expands this for each mma_sync, mfma or amd_wmma that a source names.
#define WL_MMA(name, number) \
  WL_PRIMITIVE void name(void* accumulator, const void* a, const void* b) { WL_EMULATE.mma(number, accumulator, a, b); }

}  // namespace wl
