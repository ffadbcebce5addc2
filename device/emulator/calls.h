// What an emulated kernel may ask of the emulator. Both sides compile this file, so it includes nothing.
#pragma once

namespace warploom::emulator {

enum class Use : unsigned char { read, write, atomic };
enum class Index : unsigned char { thread, block, block_count };
enum class Operand : unsigned char { a, b, accumulator };

/// Each acts for the thread that is running. `instruction` counts the matrix primitives that the source names.
struct Calls {
  void (*access)(const void* address, long bytes, long alignment, Use);
  void (*refuse)(const char* fault, const char* message);
  void (*check_interrupt)();
  int (*index)(Index, int axis);
  void* (*shared_array)(long offset, long bytes, long alignment);

  void (*shuffle)(void* value, int bytes, int lane, bool relative);
  int (*rank_among_equal)(int value);
  void (*sync_warp)();
  bool (*sync_block)(bool flag);
  bool (*sync_group)(int barrier, int threads, bool flag, bool waits);
  void (*sync_cluster)();
  void (*meet_cluster)();
  void (*barrier_init_fence)();
  void (*cluster_read)(void* to, const void* from, int bytes, int rank);
  void (*set_registers)(int count, bool grows);
  void (*wait_for_previous_kernel)();

  void (*copy_async)(void* to, const void* from, int bytes, int begin, int end);
  void (*copy_async_commit)();
  void (*copy_async_wait)(int pending);
  void (*move_matrices)(void* registers, void* row, int count, bool transposed, Use);

  void (*barrier_init)(void* barrier, int count);
  void (*barrier_arrive)(void* barrier, int expected_bytes);
  void (*barrier_arrive_at)(void* barrier, int rank);
  void (*barrier_arrive_after_copies)(void* barrier);
  void (*barrier_wait)(void* barrier, int parity);

  void (*bulk_load)(void* to, const void* map, void* barrier, const int* origin, int axes);
  void (*bulk_multicast)(void* to, const void* map, void* barrier, int ranks, const int* origin, int axes);
  void (*bulk_prefetch)(const void* map, const int* origin, int axes);
  void (*bulk_store)(const void* map, const void* from, const int* origin, int axes);
  void (*bulk_add)(const void* map, const void* from, const int* origin, int axes);
  void (*bulk_commit)();
  void (*bulk_wait_read)(int pending);
  void (*fence_async_proxy)();

  void (*mma)(int instruction, void* accumulator, const void* a, const void* b);
  long long (*matrix_descriptor)(const void* start, int leading_bytes, int stride_bytes, int swizzle_bytes);
  void (*wgmma)(int instruction, void* accumulator, const void* a_registers, long long a, long long b,
                bool a_transposed, bool b_transposed, bool accumulate);
  void (*wgmma_fence)();
  void (*wgmma_commit)();
  void (*wgmma_wait)(int pending);

  void (*move_fragment)(Operand, const char* type, void* elements, int count, void* memory, long leading,
                        bool column_major, Use);
  void (*fragment_mma)(const char* type, void* accumulator, const void* a, const void* b, int count,
                       bool a_column_major, bool b_column_major);
};

/// What a compiled source exports, as `warploom_plug`.
struct Plug {
  const Calls* calls;         ///< The emulator fills it in.
  const char* kernels_begin;  ///< The kernels' own code, without the functions that they call.
  const char* kernels_end;
};

}  // namespace warploom::emulator
