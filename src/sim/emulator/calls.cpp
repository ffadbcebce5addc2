#include "ir/interrupt.h"
#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

void refuse(Thread& self, const char* fault, const char* message) { report(self, fault, message); }

int index(Thread& self, Index which, int axis) {
  const LaunchShape& shape = self.machine->job.shape;
  if (which == Index::block) return self.block->index[axis];
  if (which == Index::block_count) return static_cast<int>(shape.grid[axis]);
  std::uint32_t rest = self.index;
  for (int inner = 0; inner < axis; ++inner) rest /= shape.block[inner];
  return static_cast<int>(rest % shape.block[axis]);
}

void* shared_array(Thread& self, long offset, long bytes, long alignment) {
  return self.block->shared + shared_offset(self, self.block->shared + offset, bytes, alignment);
}

void wait_for_previous_kernel(Thread& self) { self.clock.own[Clock::previous_kernel] = {0, 1}; }

/// `body`, as the kernel calls it.
template <auto body, class... Arguments>
auto entry(Arguments... arguments) -> decltype(body(running_thread(), arguments...)) {
  Thread& self = running_thread();
  self.site = self.machine->job.code.site_above(__builtin_frame_address(0));
  return body(self, arguments...);
}

}  // namespace

const Calls& calls() {
  static const Calls table = {
      .access = entry<access>,
      .refuse = entry<refuse>,
      .check_interrupt = [] { check_interrupt(); },
      .index = entry<index>,
      .shared_array = entry<shared_array>,
      .shuffle = entry<shuffle>,
      .rank_among_equal = entry<rank_among_equal>,
      .sync_warp = entry<sync_warp>,
      .sync_block = entry<sync_block>,
      .sync_group = entry<sync_group>,
      .sync_cluster = entry<sync_cluster>,
      .meet_cluster = entry<meet_cluster>,
      .barrier_init_fence = entry<barrier_init_fence>,
      .cluster_read = entry<cluster_read>,
      .set_registers = entry<set_registers>,
      .wait_for_previous_kernel = entry<wait_for_previous_kernel>,
      .copy_async = entry<copy_async>,
      .copy_async_commit = entry<copy_async_commit>,
      .copy_async_wait = entry<copy_async_wait>,
      .move_matrices = entry<move_matrices>,
      .barrier_init = entry<barrier_init>,
      .barrier_arrive = entry<barrier_arrive>,
      .barrier_arrive_at = entry<barrier_arrive_at>,
      .barrier_arrive_after_copies = entry<barrier_arrive_after_copies>,
      .barrier_wait = entry<barrier_wait>,
      .bulk_load = entry<bulk_load>,
      .bulk_multicast = entry<bulk_multicast>,
      .bulk_prefetch = entry<bulk_prefetch>,
      .bulk_store = entry<bulk_store>,
      .bulk_add = entry<bulk_add>,
      .bulk_commit = entry<bulk_commit>,
      .bulk_wait_read = entry<bulk_wait_read>,
      .fence_async_proxy = entry<fence_async_proxy>,
      .mma = entry<mma>,
      .matrix_descriptor = entry<matrix_descriptor>,
      .wgmma = entry<wgmma>,
      .wgmma_fence = entry<wgmma_fence>,
      .wgmma_commit = entry<wgmma_commit>,
      .wgmma_wait = entry<wgmma_wait>,
      .move_fragment = entry<move_fragment>,
      .fragment_mma = entry<fragment_mma>,
  };
  return table;
}

}  // namespace warploom::emulator
