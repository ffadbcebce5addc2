#include <fmt/format.h>

#include <cstring>

#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

constexpr int count_limit = 1 << 20;
/// A barrier's state is kept beside shared memory. This stands in its place, so that overwriting it shows.
constexpr std::uint64_t mark = 0x7FF8'BA77'7FC1'7E12;

bool is_full(const PhaseBarrier& barrier) {
  return barrier.missing == 0 && barrier.sent_bytes == barrier.expected_bytes;
}

void complete_phase(PhaseBarrier& barrier) {
  for (const auto& deliver : barrier.in_flight) deliver();
  barrier.in_flight.clear();
  barrier.release.add(Epoch{barrier.agent, ++barrier.phases});
  barrier.acquire = Acquire(barrier.release.publish());
  barrier.missing = barrier.count;
  barrier.expected_bytes = barrier.sent_bytes = 0;
}

/// A phase with copies in flight is left for a waiter to complete: that is the latest that they can land.
void advance(const Thread& self, PhaseBarrier& barrier) {
  if (barrier.missing == 0 && barrier.sent_bytes > barrier.expected_bytes) {
    report(self, "wrong barrier count",
           fmt::format("leaves a barrier expecting {} bytes, while {} are sent to it", barrier.expected_bytes,
                       barrier.sent_bytes));
  }
  if (!is_full(barrier)) return;
  if (barrier.in_flight.empty()) complete_phase(barrier);
  for (Thread* thread : barrier.waiting) wake(*thread);
  barrier.waiting.clear();
}

void count_arrival(const Thread& self, PhaseBarrier& barrier) {
  if (barrier.missing == 0) {
    report(self, "wrong barrier count",
           fmt::format("arrives at a barrier whose unfinished phase has all its {} arrivals", barrier.count));
  }
  --barrier.missing;
  advance(self, barrier);
}

void arrive(Thread& self, PhaseBarrier& barrier) {
  barrier.release.add(self.clock);
  count_arrival(self, barrier);
}

}  // namespace

PhaseBarrier& phase_barrier(const Thread& self, Block& block, const void* address) {
  const std::size_t offset = shared_offset(self, address, sizeof mark, sizeof mark);
  const auto found = block.phase_barriers.find(offset);
  if (found == block.phase_barriers.end() || !self.clock.knows(found->second.made)) {
    report(self, "race", fmt::format("uses the barrier at byte {} before it is known to be initialised", offset));
  }
  if (std::memcmp(block.shared + offset, &mark, sizeof mark) != 0) {
    report(self, "invalid operation", fmt::format("uses the barrier at byte {}, which was overwritten", offset));
  }
  return found->second;
}

void send(const Thread& self, PhaseBarrier& barrier, std::int64_t bytes, std::function<void()> deliver) {
  barrier.in_flight.push_back(std::move(deliver));
  barrier.sent_bytes += bytes;
  barrier.last_sender = self.site;
  advance(self, barrier);
}

void barrier_init(Thread& self, void* barrier, int count) {
  if (count < 1 || count >= count_limit) {
    report(self, "wrong barrier count", fmt::format("makes a barrier for {} arrivals", count));
  }
  const std::size_t offset = shared_offset(self, barrier, sizeof mark, sizeof mark);
  use_shared(self, *self.block, offset, sizeof mark, access_by(self, Use::write, Access::barrier, self.clock.now()));
  std::memcpy(barrier, &mark, sizeof mark);
  self.block->phase_barriers[offset] = {
      .made = self.clock.now(), .agent = self.machine->agents++, .count = count, .missing = count};
}

void barrier_arrive(Thread& self, void* barrier, int expected_bytes) {
  PhaseBarrier& state = phase_barrier(self, *self.block, barrier);
  state.expected_bytes += expected_bytes;
  if (expected_bytes < 0 || state.expected_bytes >= count_limit) {
    report(self, "wrong barrier count", fmt::format("makes a barrier expect {} bytes", state.expected_bytes));
  }
  arrive(self, state);
}

void barrier_arrive_at(Thread& self, void* barrier, int rank) {
  arrive(self, phase_barrier(self, visit(self, rank), barrier));
}

void barrier_arrive_after_copies(Thread& self, void* barrier) {
  PhaseBarrier& state = phase_barrier(self, *self.block, barrier);
  Queue& copies = self.async_copies;
  const Epoch landed = copies.issued();
  if (landed.time > 0) state.release.add(landed);
  state.in_flight.emplace_back([&copies, landed] { copies.finish_until(landed.time); });
  count_arrival(self, state);
}

void barrier_wait(Thread& self, void* barrier, int parity) {
  if (parity != 0 && parity != 1) report(self, "invalid operation", fmt::format("waits for parity {}", parity));
  PhaseBarrier& state = phase_barrier(self, *self.block, barrier);
  while (static_cast<int>(state.phases % 2) == parity) {
    if (is_full(state)) {
      complete_phase(state);
    } else {
      state.waiting.push_back(&self);
      self.awaited = &state;
      suspend(self);
      self.awaited = nullptr;
    }
  }
  state.acquire.teach(self.clock);
}

}  // namespace warploom::emulator
