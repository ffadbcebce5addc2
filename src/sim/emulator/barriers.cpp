#include <fmt/format.h>

#include <algorithm>

#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

void open_if_full(WarpBarrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < barrier.expected) return;
  const Knowledge known = barrier.release.publish();
  Acquire acquire(known);
  for (Warp* warp : barrier.waiting) {
    for (Thread& lane : warp->lanes) {
      if (barrier.is_relaxed) {
        acquire.teach(lane.clock);
      } else {
        lane.clock.learned = known;
      }
    }
    warp->flag = barrier.flag;
    warp->awaited = nullptr;
    wake(*warp);
  }
  barrier = {.expected = barrier.expected};
}

/// Called by the last lane of a gathered warp, whose operands are their flags.
void arrive(Thread& self, WarpBarrier& barrier, bool waits, bool is_relaxed = false) {
  Warp& warp = *self.warp;
  barrier.is_relaxed |= is_relaxed;
  for (Thread& lane : warp.lanes) {
    is_relaxed ? barrier.release.add(lane.initialised) : barrier.release.add(lane.clock);
    barrier.flag |= operands_of<bool>(lane);
  }
  ++barrier.arrived;
  if (waits) {
    barrier.waiting.push_back(&warp);
    warp.awaited = &barrier;
  } else {
    wake(warp);
  }
  open_if_full(barrier);
  suspend(self);
}

bool sync_warps(Thread& self, WarpBarrier& barrier, int warps, bool flag, bool waits) {
  if (gather_warp(self, &flag)) {
    if (barrier.arrived > 0 && barrier.expected != warps) {
      report(self, "wrong barrier count",
             fmt::format("expects {} warps at a barrier where others expect {}", warps, barrier.expected));
    }
    barrier.expected = warps;
    arrive(self, barrier, waits);
  }
  return self.warp->flag;
}

}  // namespace

void order_lanes(Warp& warp) {
  Release release;
  for (Thread& lane : warp.lanes) release.add(lane.clock);
  const Knowledge known = release.publish();
  for (Thread& lane : warp.lanes) lane.clock.learned = known;
}

void sync_warp(Thread& self) {
  as_warp(self, nullptr, [&] { order_lanes(*self.warp); });
}

bool sync_block(Thread& self, bool flag) {
  return sync_warps(self, self.block->barriers[0], static_cast<int>(self.block->warps.size()), flag, true);
}

bool sync_group(Thread& self, int barrier, int threads, bool flag, bool waits) {
  const int lanes = self.machine->job.target.lanes;
  if (barrier < 1 || barrier > 15) {
    report(self, "invalid operation", fmt::format("uses barrier {}, but a group's is 1 to 15", barrier));
  }
  if (threads <= 0 || threads % lanes != 0) {
    report(self, "wrong barrier count", fmt::format("expects {} threads, which is not a number of warps", threads));
  }
  return sync_warps(self, self.block->barriers[barrier], threads / lanes, flag, waits);
}

void sync_cluster(Thread& self) {
  bool flag = false;
  if (gather_warp(self, &flag)) arrive(self, self.machine->cluster_barrier, true);
}

void meet_cluster(Thread& self) {
  bool flag = false;
  if (gather_warp(self, &flag)) arrive(self, self.machine->cluster_barrier, true, true);
}

void barrier_init_fence(Thread& self) {
  self.initialised = self.clock.now();
  self.clock.tick();
}

void leave_cluster(Machine& machine) {
  --machine.cluster_barrier.expected;
  open_if_full(machine.cluster_barrier);
}

}  // namespace warploom::emulator
