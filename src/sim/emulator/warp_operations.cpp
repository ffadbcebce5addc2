#include <fmt/format.h>

#include <cstring>

#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

struct MatrixMove {
  std::byte* registers;
  std::byte* row;
};

/// Lanes `8 * j` to `8 * j + 7` name the rows of matrix `j`, and each lane's register `j` holds two of its elements.
void move_rows(Thread& self, int count, bool transposed, Use use) {
  const std::span<Thread> lanes = self.warp->lanes;
  Request request{.lanes = (1ULL << (8 * count)) - 1};
  for (const Thread& lane : lanes.first(8 * count)) {
    const std::size_t offset = shared_offset(lane, operands_of<MatrixMove>(lane).row, 16, 16);
    use_shared(lane, *lane.block, offset, 16, access_by(lane, use));
    request.addresses[lane.lane] = offset;
  }
  self.machine->traffic.count_shared(self.site, request, 16, use == Use::write);
  for (const Thread& lane : lanes) {
    for (int element = 0; element < 2 * count; ++element) {
      const int along = lane.lane % 4 * 2 + element % 2;
      const int across = lane.lane / 4;
      const Thread& namer = lanes[element / 2 * 8 + (transposed ? along : across)];
      std::byte* memory = operands_of<MatrixMove>(namer).row + 2 * (transposed ? across : along);
      std::byte* held = operands_of<MatrixMove>(lane).registers + 2 * element;
      std::memcpy(use == Use::read ? held : memory, use == Use::read ? memory : held, 2);
    }
  }
  // It is one instruction: once it is over for one lane, it is for all.
  order_lanes(*self.warp);
}

}  // namespace

void shuffle(Thread& self, void* value, int bytes, int lane, bool relative) {
  struct Exchange {
    std::uint64_t given = 0;
    std::uint64_t taken = ~0ULL;  ///< Poison, if the lane does not exist.
    std::size_t source = 0;
  };
  const int lanes = self.machine->job.target.lanes;
  if (lane < 0 || lane >= lanes)
    report(self, "out of bounds", fmt::format("shuffles with {} of {} lanes", lane, lanes));
  Exchange own{.source = static_cast<std::size_t>(relative ? self.lane ^ lane : lane)};
  std::memcpy(&own.given, value, bytes);
  as_warp(self, &own, [&] {
    const std::span<Thread> warp = self.warp->lanes;
    for (const Thread& taker : warp) {
      auto& exchange = operands_of<Exchange>(taker);
      if (exchange.source < warp.size()) exchange.taken = operands_of<Exchange>(warp[exchange.source]).given;
    }
  });
  std::memcpy(value, &own.taken, bytes);
}

int rank_among_equal(Thread& self, int value) {
  struct Vote {
    int value = 0;
    int lower = 0;
    int all = 0;
  };
  Vote own{.value = value};
  as_warp(self, &own, [&] {
    for (const Thread& voter : self.warp->lanes) {
      auto& vote = operands_of<Vote>(voter);
      for (const Thread& other : self.warp->lanes) {
        if (operands_of<Vote>(other).value != vote.value) continue;
        ++vote.all;
        if (other.lane < voter.lane) ++vote.lower;
      }
    }
  });
  return own.lower + 256 * own.all;
}

void move_matrices(Thread& self, void* registers, void* row, int count, bool transposed, Use use) {
  if (count != 1 && count != 2 && count != 4) {
    report(self, "invalid operation", fmt::format("moves {} matrices, not 1, 2 or 4", count));
  }
  require_full_warp(self);
  use_registers(self, registers, 4 * count, use == Use::read ? Use::write : Use::read);
  MatrixMove own{static_cast<std::byte*>(registers), static_cast<std::byte*>(row)};
  as_warp(self, &own, [&] { move_rows(self, count, transposed, use); });
}

void multiply_registers(Thread& self, const Instruction& mma) {
  const std::size_t lanes = self.warp->lanes.size();
  std::array<void*, 64> c;
  std::array<const void*, 64> a;
  std::array<const void*, 64> b;
  for (const Thread& lane : self.warp->lanes) {
    const Product& product = operands_of<Product>(lane);
    c[lane.lane] = product.accumulator;
    a[lane.lane] = product.a;
    b[lane.lane] = product.b;
  }
  Matrices& matrices = self.machine->matrices;
  if (!collect(matrices.a, mma.m * mma.k, mma.a, bytes_of(mma.operand), {a.data(), lanes}) ||
      !collect(matrices.b, mma.k * mma.n, mma.b, bytes_of(mma.operand), {b.data(), lanes})) {
    report(self, "invalid operation", "multiplies operands whose repeated elements differ");
  }
  collect(matrices.c, mma.m * mma.n, mma.c, accumulator_bytes(mma), {c.data(), lanes});
  multiply(mma, matrices);
  distribute(matrices.c, mma.c, accumulator_bytes(mma), {c.data(), lanes});
}

void mma(Thread& self, int number, void* accumulator, const void* a, const void* b) {
  const Instruction& instruction = self.machine->job.code.instruction(number);
  require_full_warp(self);
  use_registers(self, a, instruction.a.slots * bytes_of(instruction.operand), Use::read);
  use_registers(self, b, instruction.b.slots * bytes_of(instruction.operand), Use::read);
  use_registers(self, accumulator, instruction.c.slots * accumulator_bytes(instruction), Use::write);
  Product own{accumulator, a, b};
  as_warp(self, &own, [&] { multiply_registers(self, instruction); });
}

}  // namespace warploom::emulator
