#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "sim/emulator/operations.h"
#include "sim/emulator/tensor_map.h"

namespace warploom::emulator {
namespace {

/// Up to 16 bytes of a box: those that lie inside the tensor.
struct Piece {
  std::byte* global = nullptr;
  std::uint32_t shared = 0;
  std::uint32_t valid = 0;
};

BulkTensor checked_tensor(const Thread& self, const void* map, const int* origin, int axes) {
  const BulkTensor tensor = decode(map);
  if (axes != tensor.rank) {
    report(self, "invalid operation", fmt::format("gives {} coordinates for {} axes", axes, tensor.rank));
  }
  if (std::int64_t{origin[0]} * bytes_of(tensor.type) % 16 != 0) {
    report(self, "misaligned access", fmt::format("starts a box at element {} of a row, not at 16 bytes", origin[0]));
  }
  return tensor;
}

/// The start of the tensor's row that is the box's `row`th, or null if that lies outside.
std::byte* row_address(const BulkTensor& tensor, const int* origin, std::int64_t row) {
  std::uint64_t offset = 0;
  for (int axis = 1; axis < tensor.rank; ++axis) {
    const std::uint64_t coordinate = origin[axis] + row % tensor.box[axis] * tensor.steps[axis];
    if (coordinate >= tensor.extents[axis]) return nullptr;
    offset += coordinate * tensor.byte_strides[axis];
    row /= tensor.box[axis];
  }
  return tensor.address + offset;
}

/// Checks and counts the global side of a copy, and cuts it into pieces.
std::vector<Piece> cut(Thread& self, const BulkTensor& tensor, const int* origin, const void* shared, Use use) {
  const std::int64_t element = bytes_of(tensor.type);
  const std::int64_t row_bytes = tensor.box[0] * element;
  const auto extent_bytes = static_cast<std::int64_t>(tensor.extents[0]) * element;
  std::int64_t rows = 1;
  for (int axis = 1; axis < tensor.rank; ++axis) rows *= tensor.box[axis];
  const std::size_t offset = shared_offset(self, shared, rows * row_bytes, 128);

  std::vector<Piece> pieces;
  std::int64_t sectors = 0;
  std::uintptr_t last_sector = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    std::byte* start = row_address(tensor, origin, row);
    for (std::int64_t byte = 0; byte < row_bytes; byte += 16) {
      Piece& piece = pieces.emplace_back();
      piece.shared = swizzled(offset + row * row_bytes + byte, tensor.swizzle_bytes);
      shared_offset(self, self.block->shared + piece.shared, 16, 16);
      const std::int64_t column = origin[0] * element + byte;
      if (start == nullptr || column < 0 || column >= extent_bytes) continue;
      piece.global = start + column;
      piece.valid = std::min<std::int64_t>(16, extent_bytes - column);
      check_global(self, piece.global, piece.valid, 16, use);
      const std::uintptr_t sector = reinterpret_cast<std::uintptr_t>(piece.global) / 32;
      if (sector != last_sector) ++sectors;
      last_sector = sector;
    }
  }
  self.machine->traffic.count_global(self.site, sectors);
  return pieces;
}

void round_to_tf32(std::byte* piece) {
  std::array<std::uint32_t, 4> words;
  std::memcpy(words.data(), piece, sizeof words);
  for (std::uint32_t& bits : words) {
    const bool nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    bits = (nan ? bits | 0x400000 : bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU;
  }
  std::memcpy(piece, words.data(), sizeof words);
}

void load_into(Thread& self, Block& block, std::vector<Piece> pieces, Type type, void* barrier) {
  PhaseBarrier& state = phase_barrier(self, block, barrier);
  const Access write = access_by(self, Use::write, Access::bulk_copy, {state.agent, state.phases + 1});
  for (const Piece& piece : pieces) use_shared(self, block, piece.shared, 16, write);
  const std::int64_t bytes = 16 * std::ssize(pieces);
  send(self, state, bytes, [shared = block.shared, type, box = std::move(pieces)] {
    for (const Piece& piece : box) {
      std::memset(shared + piece.shared, 0, 16);
      if (piece.valid > 0) std::memcpy(shared + piece.shared, piece.global, piece.valid);
      if (type == Type::tf32) round_to_tf32(shared + piece.shared);
    }
  });
}

void add_floats(std::byte* to, const std::byte* from) {
  std::array<float, 4> sums;
  std::array<float, 4> terms;
  std::memcpy(sums.data(), to, sizeof sums);
  std::memcpy(terms.data(), from, sizeof terms);
  std::ranges::transform(sums, terms, sums.begin(), std::plus());
  std::memcpy(to, sums.data(), sizeof sums);
}

void send_box(Thread& self, const BulkTensor& tensor, const void* from, const int* origin, bool adds) {
  if (std::any_of(origin, origin + tensor.rank, [](int coordinate) { return coordinate < 0; })) {
    report(self, "out of bounds", "stores a box at a negative coordinate");
  }
  std::vector<Piece> pieces = cut(self, tensor, origin, from, adds ? Use::atomic : Use::write);
  std::erase_if(pieces, [](const Piece& piece) { return piece.valid == 0; });
  if (std::ranges::any_of(pieces, [](const Piece& piece) { return piece.valid < 16; })) {
    report(self, "out of bounds", "stores past the end of a row: bulk stores write whole units of 16 bytes");
  }
  const Access read = access_by(self, Use::read, Access::bulk_copy, self.bulk_stores.next(*self.machine));
  for (const Piece& piece : pieces) use_shared(self, *self.block, piece.shared, piece.valid, read);
  self.last_bulk_store = self.site;
  self.bulk_stores.push([shared = self.block->shared, box = std::move(pieces), adds] {
    for (const Piece& piece : box) {
      if (adds) {
        add_floats(piece.global, shared + piece.shared);
      } else {
        std::memcpy(piece.global, shared + piece.shared, piece.valid);
      }
    }
  });
}

}  // namespace

void bulk_load(Thread& self, void* to, const void* map, void* barrier, const int* origin, int axes) {
  const BulkTensor tensor = checked_tensor(self, map, origin, axes);
  load_into(self, *self.block, cut(self, tensor, origin, to, Use::read), tensor.type, barrier);
}

void bulk_multicast(Thread& self, void* to, const void* map, void* barrier, int ranks, const int* origin, int axes) {
  std::vector<Block>& blocks = self.machine->blocks;
  if (ranks <= 0 || ranks >= 1 << blocks.size()) {
    report(self, "out of bounds", fmt::format("sends to the blocks {:#b} of a cluster of {}", ranks, blocks.size()));
  }
  const BulkTensor tensor = checked_tensor(self, map, origin, axes);
  const std::vector<Piece> pieces = cut(self, tensor, origin, to, Use::read);
  for (Block& block : blocks) {
    if ((ranks >> block.rank & 1) == 0) continue;
    if (block.running == 0) report(self, "missing wait", "sends to a block that has exited");
    load_into(self, block, pieces, tensor.type, barrier);
  }
}

void bulk_prefetch(Thread& self, const void* map, const int* origin, int axes) {
  checked_tensor(self, map, origin, axes);
}

void bulk_store(Thread& self, const void* map, const void* from, const int* origin, int axes) {
  send_box(self, checked_tensor(self, map, origin, axes), from, origin, false);
}

void bulk_add(Thread& self, const void* map, const void* from, const int* origin, int axes) {
  const BulkTensor tensor = checked_tensor(self, map, origin, axes);
  if (tensor.type != Type::f32) report(self, "invalid operation", "adds to a tensor that is not of f32");
  send_box(self, tensor, from, origin, true);
}

void bulk_commit(Thread& self) { self.bulk_stores.commit(); }

void bulk_wait_read(Thread& self, int pending) {
  self.bulk_stores.wait(pending);
  self.clock.own[Clock::bulk_stores] = self.bulk_stores.awaited();
}

void fence_async_proxy(Thread& self) {
  self.fenced = self.clock;
  self.proxy_fences.push_back(self.clock.now().time + 1);
  self.clock.tick();
}

}  // namespace warploom::emulator
