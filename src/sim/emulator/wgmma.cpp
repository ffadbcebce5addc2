#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

constexpr std::array<int, 4> swizzle_modes = {0, 128, 64, 32};

/// A matrix in shared memory, as a descriptor gives it.
struct SharedMatrix {
  std::size_t start = 0;
  std::size_t leading = 0;
  std::size_t stride = 0;
  int swizzle = 0;
  bool transposed = false;  ///< M or N is the contiguous axis, not K.

  SharedMatrix() = default;
  SharedMatrix(std::uint64_t descriptor, bool is_transposed)
      : start((descriptor & 0x3FFF) << 4),
        leading((descriptor >> 16 & 0x3FFF) << 4),
        stride((descriptor >> 32 & 0x3FFF) << 4),
        swizzle(swizzle_modes[descriptor >> 62]),
        transposed(is_transposed) {}

  bool operator==(const SharedMatrix&) const = default;

  /// The PTX manual's "canonical layouts": `byte` runs along the contiguous axis and `row` across it.
  std::size_t offset(std::size_t row, std::size_t byte) const {
    const std::size_t width = std::max(swizzle, 16);
    const bool swapped = transposed && swizzle == 0;
    const std::size_t across = row % 8 * width + row / 8 * (swapped ? leading : stride);
    const std::size_t along = byte % width + byte / width * (swapped ? stride : leading);
    return swizzled(start + across + along, swizzle);
  }
};

/// Calls `visit(offset, outer, k)` for the first element of each 16 bytes of an operand that is `outer` by `mma.k`.
template <class Visit>
void for_each_piece(const SharedMatrix& matrix, const Instruction& mma, int outer, Visit visit) {
  const int element = bytes_of(mma.operand);
  const int rows = matrix.transposed ? mma.k : outer;
  const int columns = matrix.transposed ? outer : mma.k;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; column += 16 / element) {
      const std::size_t offset = matrix.offset(row, column * element);
      visit(offset, matrix.transposed ? column : row, matrix.transposed ? row : column);
    }
  }
}

/// Copies an operand to a dense matrix with the given strides.
void fetch(std::vector<std::byte>& dense, const std::byte* shared, const SharedMatrix& matrix, const Instruction& mma,
           int outer, int outer_stride, int k_stride) {
  const int element = bytes_of(mma.operand);
  const int step = (matrix.transposed ? outer_stride : k_stride) * element;
  dense.resize(outer * mma.k * element);
  for_each_piece(matrix, mma, outer, [&](std::size_t offset, int index, int k) {
    std::byte* to = &dense[(index * outer_stride + k * k_stride) * element];
    for (int byte = 0; byte < 16; byte += element, to += step) std::copy_n(shared + offset + byte, element, to);
  });
}

struct Issue {
  void* accumulator = nullptr;
  const void* a_registers = nullptr;
  SharedMatrix a;
  SharedMatrix b;
  bool accumulate = false;
};

/// One wgmma in flight. It reads everything only when it is waited for.
struct Pending {
  const Instruction* mma = nullptr;
  Machine* machine = nullptr;
  const std::byte* shared = nullptr;
  Issue issue;
  std::array<void*, warpgroup_threads> accumulators = {};
  std::array<const void*, warpgroup_threads> a_registers = {};

  void operator()() const {
    Matrices& matrices = machine->matrices;
    if (issue.a_registers != nullptr) {
      collect(matrices.a, mma->m * mma->k, mma->a, bytes_of(mma->operand), a_registers);
    } else {
      fetch(matrices.a, shared, issue.a, *mma, mma->m, mma->k, 1);
    }
    fetch(matrices.b, shared, issue.b, *mma, mma->n, 1, mma->n);
    if (issue.accumulate) {
      collect(matrices.c, mma->m * mma->n, mma->c, 4, {accumulators.data(), accumulators.size()});
    } else {
      matrices.c.assign(mma->m * mma->n * 4, std::byte{0});
    }
    multiply(*mma, matrices);
    distribute(matrices.c, mma->c, 4, accumulators);
  }
};

Warpgroup& warpgroup_of(const Thread& self) {
  const std::size_t number = self.index / warpgroup_threads;
  if (number >= self.block->warpgroups.size()) report(self, "divergence", "needs a whole warpgroup, but is in none");
  return self.block->warpgroups[number];
}

std::span<Thread> fellows_of(const Thread& self) {
  return self.block->threads.subspan(self.index / warpgroup_threads * warpgroup_threads, warpgroup_threads);
}

/// Runs `work` once, when the whole warpgroup is here.
template <class Work>
void as_warpgroup(Thread& self, void* operands, Work work) {
  Warpgroup& group = warpgroup_of(self);
  if (!gather_warp(self, operands)) return;
  if (group.gathered > 0 && group.site != self.site) {
    report(self, "divergence", "needs its whole warpgroup",
           "but other warps of it wait at " + self.machine->job.code.quote(group.site));
  }
  group.site = self.site;
  if (++group.gathered == warpgroup_threads / 32) {
    group.gathered = 0;
    work(group);
    for (int first = 0; first < warpgroup_threads; first += 32) wake(*fellows_of(self)[first].warp);
  }
  suspend(self);
}

/// Every warp must know that the operand is written. Warps that left the same barriers need only one check.
void read_operand(Thread& self, const SharedMatrix& matrix, const Instruction& mma, int outer, Epoch done) {
  if (matrix.transposed && bytes_of(mma.operand) != 2) {
    report(self, "invalid operation", "transposes an operand of wgmma that does not have 16 bits");
  }
  const std::span<Thread> fellows = fellows_of(self);
  const Access read = access_by(fellows[0], Use::read, Access::wgmma, done);
  for_each_piece(matrix, mma, outer, [&](std::size_t offset, int /*index*/, int /*k*/) {
    shared_offset(self, self.block->shared + offset, 16, 16);
    use_shared(fellows[0], *self.block, offset, 16, read);
    for (int first = 32; first < warpgroup_threads; first += 32) {
      if (fellows[first].clock.learned == fellows[0].clock.learned) continue;
      check_order(fellows[first], *self.block, offset, 16, read);
    }
  });
}

/// Hands registers to a wgmma until it is `done`.
void lend(Thread& self, const void* registers, int bytes, Use use, Time done, Time finished) {
  if (!is_register(self, registers)) report(self, "invalid operation", "passes memory where registers are needed");
  for (int offset = 0; offset < bytes; offset += 4) {
    Register& history = register_at(self, static_cast<const std::byte*>(registers) + offset);
    if (self.wgmma_fences == 0 || history.changed_at == self.wgmma_fences) {
      report(self, "missing fence", "starts a wgmma on registers that changed after the last wgmma_fence");
    }
    if ((use == Use::read ? history.written_until : history.read_until) > finished) {
      report(self, "missing wait", "starts a wgmma on registers that an earlier one is still using");
    }
    (use == Use::read ? history.read_until : history.written_until) = done;
  }
}

void start(Thread& self, Warpgroup& group, const Instruction& mma) {
  const Issue& issue = operands_of<Issue>(self);
  const Epoch done = group.wgmmas.next(*self.machine);
  const Time finished = group.wgmmas.finished().time;
  Pending pending{&mma, self.machine, self.block->shared, issue};
  for (Thread& thread : fellows_of(self)) {
    const Issue& own = operands_of<Issue>(thread);
    if (own.a != issue.a || own.b != issue.b || own.accumulate != issue.accumulate) {
      report(thread, "divergence", "gives a wgmma other operands than the rest of its warpgroup");
    }
    lend(thread, own.accumulator, mma.c.slots * 4, Use::write, done.time, finished);
    if (own.a_registers != nullptr) lend(thread, own.a_registers, 16, Use::read, done.time, finished);
    pending.accumulators[thread.index % warpgroup_threads] = own.accumulator;
    pending.a_registers[thread.index % warpgroup_threads] = own.a_registers;
  }
  if (issue.a_registers == nullptr) read_operand(self, issue.a, mma, mma.m, done);
  read_operand(self, issue.b, mma, mma.n, done);
  group.last_wgmma = self.site;
  group.wgmmas.push(pending);
}

}  // namespace

long long matrix_descriptor(Thread& self, const void* start, int leading_bytes, int stride_bytes, int swizzle_bytes) {
  const auto mode = std::ranges::find(swizzle_modes, swizzle_bytes);
  const auto fits = [](int bytes) { return bytes >= 0 && bytes < 1 << 18 && bytes % 16 == 0; };
  if (mode == swizzle_modes.end() || !fits(leading_bytes) || !fits(stride_bytes)) {
    report(self, "invalid operation", "describes a matrix with an offset or a swizzle that wgmma does not have");
  }
  const std::uint64_t offset = shared_offset(self, start, 0, 16);
  return static_cast<long long>(offset >> 4 | static_cast<std::uint64_t>(leading_bytes) >> 4 << 16 |
                                static_cast<std::uint64_t>(stride_bytes) >> 4 << 32 |
                                static_cast<std::uint64_t>(mode - swizzle_modes.begin()) << 62);
}

void wgmma(Thread& self, int instruction, void* accumulator, const void* a_registers, long long a, long long b,
           bool a_transposed, bool b_transposed, bool accumulate) {
  Issue own{accumulator, a_registers, SharedMatrix(a, a_transposed), SharedMatrix(b, b_transposed), accumulate};
  as_warpgroup(self, &own,
               [&](Warpgroup& group) { start(self, group, self.machine->job.code.instruction(instruction)); });
}

void wgmma_fence(Thread& self) {
  as_warpgroup(self, nullptr, [](Warpgroup& /*group*/) {});
  ++self.wgmma_fences;
}

void wgmma_commit(Thread& self) {
  as_warpgroup(self, nullptr, [](Warpgroup& group) { group.wgmmas.commit(); });
}

void wgmma_wait(Thread& self, int pending) {
  as_warpgroup(self, nullptr, [&](Warpgroup& group) {
    group.wgmmas.wait(pending);
    for (Thread& thread : fellows_of(self)) thread.clock.own[Clock::wgmmas] = group.wgmmas.awaited();
  });
}

int initial_registers(const Job& job) {
  const auto threads = static_cast<int>(job.shape.block[0] * job.shape.block[1] * job.shape.block[2]);
  return std::min(job.target.register_file / (threads * job.resident), job.target.thread_registers + 1) / 8 * 8;
}

void set_registers(Thread& self, int count, bool grows) {
  as_warpgroup(self, nullptr, [&](Warpgroup& group) {
    const int held = group.registers != 0 ? group.registers : initial_registers(self.machine->job);
    if (count < 24 || count > 256 || count % 8 != 0 || (grows ? count < held : count > held)) {
      report(self, "invalid operation",
             fmt::format("cannot {} its registers from {} to {}", grows ? "grow" : "shrink", held, count));
    }
    group.registers = count;
  });
}

}  // namespace warploom::emulator
