#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "sim/emulator/clocks.h"
#include "sim/emulator/code.h"
#include "sim/emulator/regions.h"
#include "sim/emulator/traffic.h"

namespace warploom::emulator {

// The state of an emulated GPU, which runs one cluster at a time.

/// What undefined memory holds: a NaN of every float type, and -1 of every integer type.
inline constexpr int poison = 0xFF;
inline constexpr int warpgroup_threads = 128;
inline constexpr std::size_t stack_bytes = 1 << 20;

struct Thread;
struct Warp;
struct Block;
struct Machine;

/// Asynchronous work that finishes in order, and only when something waits for it.
class Queue {
 public:
  /// The epoch at which the next piece of work finishes.
  Epoch next(Machine& machine);
  void push(std::function<void()> work) { work_.push_back(std::move(work)); }
  void commit() { groups_.push_back(issued().time); }
  /// Finishes all but the youngest `pending` groups.
  void wait(int pending);
  void finish_until(Time time);

  Epoch issued() const { return {agent_, finished_ + static_cast<Time>(work_.size())}; }
  Epoch finished() const { return {agent_, finished_}; }
  /// What the waits so far have proven finished.
  Epoch awaited() const { return {agent_, awaited_}; }
  bool empty() const { return work_.empty(); }

 private:
  Agent agent_ = 0;
  Time finished_ = 0;
  Time awaited_ = 0;
  std::vector<std::function<void()>> work_;
  std::vector<Time> groups_;
};

/// One use of shared memory, kept until a later write makes it irrelevant.
struct Access {
  enum Kind : std::uint8_t { plain, async_copy, bulk_copy, wgmma, barrier };

  Site site = nullptr;
  Epoch epoch;
  std::uint16_t thread = 0;  ///< In the cluster.
  std::uint16_t bytes = 0;   ///< A bit for each byte of the chunk.
  Kind kind = plain;
  Use use = Use::read;
};

/// The history of 16 bytes of shared memory.
struct Chunk {
  std::vector<Access> writes;
  std::vector<Access> reads;
  std::vector<Access> atomics;
};

/// The history of 4 bytes of a thread's registers.
struct Register {
  Time read_until = 0;  ///< The last wgmma that reads it, and the last that writes it.
  Time written_until = 0;
  int changed_at = -1;  ///< How many wgmma fences the thread had passed when it last wrote it.
};

/// A barrier that whole warps arrive at: a block's, a group's or a cluster's.
struct WarpBarrier {
  int expected = 0;
  int arrived = 0;
  bool flag = false;
  bool is_relaxed = false;  ///< Some warp arrived without publishing all that it knows.
  Release release;
  std::vector<Warp*> waiting;
};

/// An mbarrier.
struct PhaseBarrier {
  Epoch made;
  Agent agent = 0;  ///< Stands for the bulk loads that complete on it; its time counts phases.
  int count = 0;
  int missing = 0;
  std::int64_t expected_bytes = 0;
  std::int64_t sent_bytes = 0;
  Time phases = 0;  ///< That have completed.
  std::vector<std::function<void()>> in_flight;
  Site last_sender = nullptr;
  Release release;
  Acquire acquire;
  std::vector<Thread*> waiting;
};

struct Thread {
  Machine* machine = nullptr;
  Block* block = nullptr;
  Warp* warp = nullptr;
  int number = 0;  ///< In the cluster.
  int index = 0;   ///< In the block.
  int lane = 0;
  std::uintptr_t stack_top = 0;  ///< Its registers lie below.

  Site site = nullptr;  ///< Its latest call.
  bool exited = false;
  void* operands = nullptr;  ///< Of the collective operation that it is in.
  const PhaseBarrier* awaited = nullptr;

  Clock clock;
  std::vector<Time> proxy_fences;  ///< Its own time just after each.
  Clock fenced;                    ///< What it knew at the last.
  Epoch initialised;               ///< Its time at its last `barrier_init_fence`.
  Queue async_copies;
  Queue bulk_stores;
  Site last_bulk_store = nullptr;
  std::vector<Register> registers;  ///< From the top of the stack down; kept once it has used a wgmma fence.
  int wgmma_fences = 0;
};

struct Warp {
  std::span<Thread> lanes;
  std::uint64_t ready = 0;  ///< A bit for each lane that can run.
  bool queued = false;
  int exited = 0;
  int gathered = 0;  ///< Lanes that wait for the others, at `site`.
  Site site = nullptr;
  const WarpBarrier* awaited = nullptr;
  bool flag = false;  ///< What the last barrier returned.
};

struct Warpgroup {
  int gathered = 0;  ///< Warps that wait for the others, at `site`.
  Site site = nullptr;
  Queue wgmmas;
  Site last_wgmma = nullptr;
  int registers = 0;  ///< For each thread, once changed.
};

struct Block {
  std::array<int, 3> index = {};
  int rank = 0;
  std::span<Thread> threads;
  std::span<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  int running = 0;  ///< Threads.

  std::byte* shared = nullptr;
  std::span<Chunk> history;
  std::array<WarpBarrier, 16> barriers;
  std::map<std::size_t, PhaseBarrier> phase_barriers;  ///< By offset.
  /// The last use that each thread of another block made of this one, which must not exit before it.
  std::map<int, Access> visits;
};

/// One launch.
struct Job {
  const Code& code;
  const Target& target;
  std::size_t launch = 0;
  LaunchShape shape;
  void** arguments = nullptr;
  std::vector<Region> regions;
  int resident = 1;  ///< Blocks that share a multiprocessor's registers.
  std::uint64_t seed = 0;
};

struct Machine {
  const Job& job;
  Traffic traffic;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Block> blocks;
  std::vector<Warp*> ready;
  WarpBarrier cluster_barrier;
  Agent agents = 0;  ///< Agent 0 is the kernel ahead of this one, and the threads come next.
  Matrices matrices;
  std::map<int, Fragment> opaque_layouts;
};

// ---- scheduler.cpp ----

/// Runs every block of the launch, and adds what they did to `counts`.
void run(const Job& job, SiteCounts& counts);
Thread& running_thread();

/// Gives way until something wakes the thread.
void suspend(Thread& self);
void wake(Thread& thread);
void wake(Warp& warp);

/// Waits for all lanes to reach the same site. The last gets true at once, and must see that the warp is woken and
/// then `suspend`; the others get false once woken.
bool gather_warp(Thread& self, void* operands);

/// Runs `work` once, when the whole warp is here. It finds each lane's `operands` by `operands_of`.
template <class Work>
void as_warp(Thread& self, void* operands, Work work) {
  if (!gather_warp(self, operands)) return;
  work();
  wake(*self.warp);
  suspend(self);
}

/// For instructions that a block's last, partial warp cannot issue.
void require_full_warp(const Thread& self);

template <class Operands>
Operands& operands_of(const Thread& thread) {
  return *static_cast<Operands*>(thread.operands);
}

// ---- reports.cpp ----

/// `thread 3 of block (1, 0, 0)`
std::string name_of(const Thread& thread);
/// Ends the launch. The message continues "thread 3 of block (1, 0, 0) ...", and is followed by the thread's line.
[[noreturn]] void report(const Thread& self, const std::string& fault, const std::string& message,
                         const std::string& more = {});
[[noreturn]] void report_race(const Thread& self, const Access& now, const Access& earlier, std::size_t offset);
[[noreturn]] void report_deadlock(const Machine& machine);
/// Reports what a block leaves unfinished. `last` is its last thread to exit.
void check_exit(Thread& last);

// ---- memory.cpp ----

bool is_register(const Thread& self, const void* address);
/// Checks an access to the thread's own registers.
void use_registers(Thread& self, const void* address, std::size_t bytes, Use use);
/// The history of the register at `address`.
Register& register_at(Thread& self, const void* address);
/// The offset of a range that must lie in the block's shared memory.
std::size_t shared_offset(const Thread& self, const void* address, std::size_t bytes, std::size_t alignment);
void check_alignment(const Thread& self, const void* address, std::size_t alignment, Use use);
void check_global(const Thread& self, const void* address, std::size_t bytes, std::size_t alignment, Use use);
/// Checks an access to shared or global memory, and says whether it was shared.
bool use_memory(const Thread& self, const void* address, std::size_t bytes, std::size_t alignment, Use use);
/// Another block of the cluster, or the thread's own.
Block& visit(Thread& self, int rank);

// ---- races.cpp ----

/// An access that `self` makes or starts, and that is over at `epoch`.
Access access_by(const Thread& self, Use use, Access::Kind kind, Epoch epoch);
inline Access access_by(const Thread& self, Use use) { return access_by(self, use, Access::plain, self.clock.now()); }
/// Reports any conflicting access that `self` does not know to be over.
void check_order(const Thread& self, const Block& block, std::size_t offset, std::size_t bytes, const Access& access);
/// Checks the order, and keeps the access for later ones.
void use_shared(const Thread& self, Block& block, std::size_t offset, std::size_t bytes, const Access& access);

// ---- barriers.cpp ----

/// Orders the memory accesses of a gathered warp.
void order_lanes(Warp& warp);
/// Lets the cluster's barrier go on without a warp that has exited.
void leave_cluster(Machine& machine);

// ---- phase_barriers.cpp ----

/// The barrier of `block` at the offset that `address` has in the thread's own block.
PhaseBarrier& phase_barrier(const Thread& self, Block& block, const void* address);
/// Adds a bulk load to the barrier's current phase.
void send(const Thread& self, PhaseBarrier& barrier, std::int64_t bytes, std::function<void()> deliver);

/// Where the hardware's swizzle puts the byte at `offset` in shared memory.
inline std::size_t swizzled(std::size_t offset, int swizzle_bytes) {
  return swizzle_bytes == 0 ? offset : offset ^ (offset >> 3 & (swizzle_bytes - 16));
}

}  // namespace warploom::emulator
