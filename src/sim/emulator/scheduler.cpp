#include <fmt/format.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <exception>
#include <numeric>
#include <random>
#include <utility>

#include "ir/interrupt.h"
#include "sim/emulator/machine.h"

namespace warploom::emulator {
namespace {

namespace context = boost::context;

/// Room on both sides of a block's shared memory, so that a stray address is not taken for another array's.
constexpr std::size_t shared_margin = 1 << 18;

/// Stacks are kept for later launches: mapping one costs more than most threads do.
class Stacks {
 public:
  Stacks() = default;
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;
  ~Stacks() {
    for (context::stack_context& stack : stacks_) allocator_.deallocate(stack);
  }

  context::stack_context at(std::size_t number) {
    while (stacks_.size() <= number) stacks_.push_back(allocator_.allocate());
    // Stacks that all start at a page's end would compete for the same few cache lines.
    context::stack_context stack = stacks_[number];
    const std::size_t stagger = number % 16 * 256;
    stack.sp = static_cast<std::byte*>(stack.sp) - stagger;
    stack.size -= stagger;
    return stack;
  }

 private:
  context::protected_fixedsize_stack allocator_{stack_bytes + 4096};
  std::vector<context::stack_context> stacks_;
};

struct BorrowedStack {
  context::stack_context stack;
  context::stack_context allocate() const { return stack; }
  void deallocate(context::stack_context& /*stack*/) const noexcept {}
};

/// Runs one warp at a time until none of its lanes can go on, which lets warps drift as far apart as the program
/// allows.
class Scheduler {
 public:
  explicit Scheduler(const Job& job);
  void run_cluster(std::uint64_t first_block);
  void suspend(const Thread& self) { fibers_[self.number] = std::move(fibers_[self.number]).resume(); }
  const Machine& machine() const { return machine_; }

 private:
  void start_block(int rank, std::uint64_t number);
  void start_thread(Thread& thread);
  void run_warp(Warp& warp);
  std::uint32_t random() { return machine_.job.seed == 0 ? 0 : static_cast<std::uint32_t>(random_()); }

  Machine machine_;
  std::minstd_rand random_;
  std::size_t block_threads_;
  std::size_t block_warps_;
  std::size_t shared_pitch_;
  std::unique_ptr<std::byte[]> shared_;
  std::vector<Chunk> history_;
  std::exception_ptr failure_;
  /// Each thread's fiber, or while that thread runs, the scheduler's own.
  std::vector<context::fiber> fibers_;
};

thread_local Scheduler* scheduler = nullptr;
thread_local Thread* running = nullptr;

[[noreturn]] void report_divergence(const Thread& self, const Warp& warp, const std::string& what) {
  report(self, "divergence", what + ", while other lanes of its warp wait for it",
         "they wait at " + self.machine->job.code.quote(warp.site));
}

void finish(Thread& self) {
  Warp& warp = *self.warp;
  if (warp.gathered > 0) {
    self.site = nullptr;
    report_divergence(self, warp, "exits");
  }
  self.exited = true;
  std::erase_if(self.block->visits, [&](const auto& visit) { return self.clock.knows(visit.second.epoch); });
  if (++warp.exited == std::ssize(warp.lanes)) leave_cluster(*self.machine);
  if (--self.block->running == 0) check_exit(self);
}

Scheduler::Scheduler(const Job& job)
    : machine_{job, Traffic(job.target)},
      random_(static_cast<std::uint32_t>(job.seed)),
      block_threads_(std::size_t{job.shape.block[0]} * job.shape.block[1] * job.shape.block[2]),
      block_warps_((block_threads_ + job.target.lanes - 1) / job.target.lanes),
      shared_pitch_((job.shape.shared_bytes + 1023) / 1024 * 1024 + shared_margin),
      shared_(std::make_unique_for_overwrite<std::byte[]>(job.shape.cluster * shared_pitch_ + shared_margin + 1024)),
      history_(job.shape.cluster * ((job.shape.shared_bytes + 15) / 16)),
      fibers_(job.shape.cluster * block_threads_) {
  machine_.threads.resize(fibers_.size());
  machine_.warps.resize(job.shape.cluster * block_warps_);
  machine_.blocks.resize(job.shape.cluster);
}

void Scheduler::start_thread(Thread& thread) {
  thread_local Stacks stacks;
  const context::stack_context stack = stacks.at(thread.number);
  thread.stack_top = reinterpret_cast<std::uintptr_t>(stack.sp);
  thread.clock.own[Clock::itself] = {static_cast<Agent>(1 + thread.number), 1};
  const auto body = [this, &thread](context::fiber&& caller) {
    fibers_[thread.number] = std::move(caller);
    try {
      machine_.job.code.entry(machine_.job.launch)(machine_.job.arguments);
      finish(thread);
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    return std::move(fibers_[thread.number]);
  };
  fibers_[thread.number] = context::fiber(std::allocator_arg, BorrowedStack{stack}, body);
  wake(thread);
}

void Scheduler::start_block(int rank, std::uint64_t number) {
  const LaunchShape& shape = machine_.job.shape;
  const std::size_t chunks = history_.size() / shape.cluster;
  std::byte* shared = shared_.get() + shared_margin + rank * shared_pitch_;
  Block& block = machine_.blocks[rank];
  block = {.index = {static_cast<int>(number % shape.grid[0]), static_cast<int>(number / shape.grid[0] % shape.grid[1]),
                     static_cast<int>(number / shape.grid[0] / shape.grid[1])},
           .rank = rank,
           .threads = std::span(machine_.threads).subspan(rank * block_threads_, block_threads_),
           .warps = std::span(machine_.warps).subspan(rank * block_warps_, block_warps_),
           .warpgroups = std::vector<Warpgroup>(block_threads_ / warpgroup_threads),
           .running = static_cast<int>(block_threads_),
           .shared = shared + -reinterpret_cast<std::uintptr_t>(shared) % 1024,
           .history = std::span(history_).subspan(rank * chunks, chunks)};
  std::memset(block.shared, poison, shape.shared_bytes);
  for (Chunk& chunk : block.history) {
    chunk.writes.clear();
    chunk.reads.clear();
    chunk.atomics.clear();
  }

  const std::size_t lanes = machine_.job.target.lanes;
  for (std::size_t index = 0; index < block_threads_; ++index) {
    Warp& warp = block.warps[index / lanes];
    if (index % lanes == 0) warp = {block.threads.subspan(index, std::min(lanes, block_threads_ - index))};
    block.threads[index] = {.machine = &machine_,
                            .block = &block,
                            .warp = &warp,
                            .number = static_cast<int>(rank * block_threads_ + index),
                            .index = static_cast<int>(index),
                            .lane = static_cast<int>(index % lanes)};
    start_thread(block.threads[index]);
  }
}

void Scheduler::run_warp(Warp& warp) {
  const std::uint32_t lanes = machine_.job.target.lanes;
  while (const std::uint64_t ready = std::exchange(warp.ready, 0)) {
    // An odd step visits every lane.
    const std::uint32_t first = random();
    const std::uint32_t step = first / lanes | 1;
    for (std::uint32_t turn = 0; turn < lanes; ++turn) {
      const std::uint32_t lane = (first + turn * step) & (lanes - 1);
      if ((ready >> lane & 1) == 0) continue;
      running = &warp.lanes[lane];
      suspend(*running);
      if (failure_) std::rethrow_exception(failure_);
    }
    machine_.traffic.flush();
  }
  warp.queued = false;
}

void Scheduler::run_cluster(std::uint64_t first_block) {
  machine_.agents = 1 + machine_.threads.size();
  machine_.cluster_barrier = {.expected = static_cast<int>(machine_.warps.size())};
  for (int rank = 0; rank < std::ssize(machine_.blocks); ++rank) start_block(rank, first_block + rank);
  while (!machine_.ready.empty()) {
    const auto picked = machine_.ready.begin() + random() % std::ssize(machine_.ready);
    Warp& warp = **picked;
    machine_.ready.erase(picked);
    run_warp(warp);
  }
  if (std::ranges::any_of(machine_.blocks, [](const Block& block) { return block.running > 0; })) {
    report_deadlock(machine_);
  }
}

}  // namespace

Thread& running_thread() { return *running; }

void suspend(Thread& self) { scheduler->suspend(self); }

void wake(Thread& thread) {
  thread.warp->ready |= 1ULL << thread.lane;
  if (!std::exchange(thread.warp->queued, true)) thread.machine->ready.push_back(thread.warp);
}

void wake(Warp& warp) {
  wake(warp.lanes[0]);
  warp.ready = ~0ULL >> (64 - warp.lanes.size());
}

bool gather_warp(Thread& self, void* operands) {
  Warp& warp = *self.warp;
  if (warp.exited > 0) report(self, "divergence", "needs its whole warp, but some lanes have exited");
  if (warp.gathered > 0 && warp.site != self.site) report_divergence(self, warp, "needs its whole warp");
  self.operands = operands;
  warp.site = self.site;
  if (++warp.gathered < std::ssize(warp.lanes)) {
    suspend(self);
    return false;
  }
  warp.gathered = 0;
  return true;
}

void require_full_warp(const Thread& self) {
  if (std::ssize(self.warp->lanes) != self.machine->job.target.lanes) {
    report(self, "divergence", fmt::format("needs a whole warp, but its own has {} lanes", self.warp->lanes.size()));
  }
}

void run(const Job& job, SiteCounts& counts) {
  const LaunchShape& shape = job.shape;
  const std::uint64_t clusters = std::uint64_t{shape.grid[0]} / shape.cluster * shape.grid[1] * shape.grid[2];
  std::vector<std::uint64_t> order(clusters);
  std::iota(order.begin(), order.end(), 0);
  if (job.seed != 0) std::shuffle(order.begin(), order.end(), std::mt19937_64(job.seed));

  Scheduler own(job);
  scheduler = &own;
  for (const std::uint64_t cluster : order) {
    check_interrupt();
    own.run_cluster(cluster * shape.cluster);
  }
  own.machine().traffic.add_to(counts);
}

}  // namespace warploom::emulator
