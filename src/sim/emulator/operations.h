#pragma once

#include "sim/emulator/machine.h"

namespace warploom::emulator {

// The bodies behind `Calls`.

// memory.cpp
void access(Thread& self, const void* address, long bytes, long alignment, Use use);
void cluster_read(Thread& self, void* to, const void* from, int bytes, int rank);

// barriers.cpp
void sync_warp(Thread& self);
bool sync_block(Thread& self, bool flag);
bool sync_group(Thread& self, int barrier, int threads, bool flag, bool waits);
void sync_cluster(Thread& self);
/// Publishes only what each thread did before its `barrier_init_fence`.
void meet_cluster(Thread& self);
void barrier_init_fence(Thread& self);

// phase_barriers.cpp
void barrier_init(Thread& self, void* barrier, int count);
void barrier_arrive(Thread& self, void* barrier, int expected_bytes);
void barrier_arrive_at(Thread& self, void* barrier, int rank);
void barrier_arrive_after_copies(Thread& self, void* barrier);
void barrier_wait(Thread& self, void* barrier, int parity);

// async_copies.cpp
void copy_async(Thread& self, void* to, const void* from, int bytes, int begin, int end);
void copy_async_commit(Thread& self);
void copy_async_wait(Thread& self, int pending);

// bulk_copies.cpp
void bulk_load(Thread& self, void* to, const void* map, void* barrier, const int* origin, int axes);
void bulk_multicast(Thread& self, void* to, const void* map, void* barrier, int ranks, const int* origin, int axes);
void bulk_prefetch(Thread& self, const void* map, const int* origin, int axes);
void bulk_store(Thread& self, const void* map, const void* from, const int* origin, int axes);
void bulk_add(Thread& self, const void* map, const void* from, const int* origin, int axes);
void bulk_commit(Thread& self);
void bulk_wait_read(Thread& self, int pending);
void fence_async_proxy(Thread& self);

// warp_operations.cpp
void shuffle(Thread& self, void* value, int bytes, int lane, bool relative);
int rank_among_equal(Thread& self, int value);
void move_matrices(Thread& self, void* registers, void* row, int count, bool transposed, Use use);
void mma(Thread& self, int number, void* accumulator, const void* a, const void* b);
struct Product {
  void* accumulator;
  const void* a;
  const void* b;
};
/// For a gathered warp, whose operands are products.
void multiply_registers(Thread& self, const Instruction& mma);

// wgmma.cpp
long long matrix_descriptor(Thread& self, const void* start, int leading_bytes, int stride_bytes, int swizzle_bytes);
void wgmma(Thread& self, int instruction, void* accumulator, const void* a_registers, long long a, long long b,
           bool a_transposed, bool b_transposed, bool accumulate);
void wgmma_fence(Thread& self);
void wgmma_commit(Thread& self);
void wgmma_wait(Thread& self, int pending);
void set_registers(Thread& self, int count, bool grows);
/// The registers that each thread of a block starts with.
int initial_registers(const Job& job);

// fragments.cpp
void move_fragment(Thread& self, Operand operand, const char* type, void* elements, int count, void* memory,
                   long leading, bool column_major, Use use);
void fragment_mma(Thread& self, const char* type, void* accumulator, const void* a, const void* b, int count,
                  bool a_column_major, bool b_column_major);

}  // namespace warploom::emulator
