#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

constexpr int side = 16;
constexpr int area = side * side;

/// A layout that the libraries would be free to choose. It differs with the seed, the role, the type and the order.
const Fragment& opaque_layout(Machine& machine, Operand operand, Type type, bool column_major, int slots) {
  const bool ordered = operand != Operand::accumulator && column_major;
  const int kind = (static_cast<int>(type) * 3 + static_cast<int>(operand)) * 2 + (ordered ? 1 : 0);
  Fragment& fragment = machine.opaque_layouts[kind];
  if (fragment.slots == 0) {
    std::array<int, area> places;
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::mt19937_64(machine.job.seed * 128 + kind));
    const int lanes = machine.job.target.lanes;
    fragment = make_fragment(lanes, slots, [&](int lane, int slot) { return places[(slot * lanes + lane) % area]; });
  }
  return fragment;
}

struct Transfer {
  std::byte* elements;
  std::byte* memory;
  long leading;
};

void check_alignment(const Thread& self, const Transfer& transfer, int bytes) {
  const bool nvidia = self.machine->job.target.dialect == Dialect::cuda;
  const int address_unit = nvidia ? 32 : bytes;
  const int stride_unit = nvidia ? 16 : bytes;
  if (reinterpret_cast<std::uintptr_t>(transfer.memory) % address_unit != 0) {
    report(self, "misaligned access", fmt::format("moves a fragment that does not start at {} bytes", address_unit));
  }
  if (transfer.leading * bytes % stride_unit != 0) {
    report(self, "misaligned access",
           fmt::format("moves a fragment whose stride, {} bytes, is no multiple of {}", transfer.leading * bytes,
                       stride_unit));
  }
}

void move_elements(Thread& self, const Fragment& fragment, int bytes, bool column_major, Use use) {
  const Transfer& common = operands_of<Transfer>(self);
  check_alignment(self, common, bytes);
  for (Thread& lane : self.warp->lanes) {
    const Transfer& own = operands_of<Transfer>(lane);
    if (own.memory != common.memory || own.leading != common.leading) {
      report(lane, "divergence", "names another fragment in memory than the rest of its warp");
    }
    for (int slot = 0; slot < fragment.slots; ++slot) {
      const int position = fragment.positions[lane.lane * fragment.slots + slot];
      const int row = position / side;
      const int column = position % side;
      std::byte* memory = own.memory + (column_major ? column * own.leading + row : row * own.leading + column) * bytes;
      std::byte* held = own.elements + slot * bytes;
      use_memory(lane, memory, bytes, bytes, use);
      std::memcpy(use == Use::read ? held : memory, use == Use::read ? memory : held, bytes);
    }
  }
  if (use == Use::read) order_lanes(*self.warp);
}

}  // namespace

void move_fragment(Thread& self, Operand operand, const char* type, void* elements, int count, void* memory,
                   long leading, bool column_major, Use use) {
  require_full_warp(self);
  Transfer own{static_cast<std::byte*>(elements), static_cast<std::byte*>(memory), leading};
  as_warp(self, &own, [&] {
    const Type element = *type_named(type);
    move_elements(self, opaque_layout(*self.machine, operand, element, column_major, count), bytes_of(element),
                  column_major, use);
  });
}

void fragment_mma(Thread& self, const char* type, void* accumulator, const void* a, const void* b, int count,
                  bool a_column_major, bool b_column_major) {
  require_full_warp(self);
  Product own{accumulator, a, b};
  as_warp(self, &own, [&] {
    Machine& machine = *self.machine;
    const Type element = *type_named(type);
    const int lanes = machine.job.target.lanes;
    multiply_registers(self, {.m = side,
                              .n = side,
                              .k = side,
                              .operand = element,
                              .a = opaque_layout(machine, Operand::a, element, a_column_major, count),
                              .b = opaque_layout(machine, Operand::b, element, b_column_major, count),
                              .c = opaque_layout(machine, Operand::accumulator, wide(element), false, area / lanes)});
  });
}

}  // namespace warploom::emulator
