#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

/// Also true a little outside, where only a shared address that went astray can point.
bool near_shared(const Thread& self, const void* address) {
  constexpr std::uintptr_t reach = 1 << 17;
  return number_of(address) - number_of(self.block->shared) + reach < self.machine->job.shape.shared_bytes + 2 * reach;
}

const char* verb(Use use) { return use == Use::read ? "reads" : "writes"; }

std::string place_of(const Job& job, std::uintptr_t address) {
  const auto nearest =
      std::ranges::min_element(job.regions, {}, [&](const Region& region) { return region.distance(address); });
  return nearest == job.regions.end() ? fmt::format("{:#x}", address) : nearest->place(address);
}

[[noreturn]] void report_outside(const Thread& self, std::uintptr_t address, std::size_t bytes, Use use) {
  const Job& job = self.machine->job;
  for (const Region& region : job.regions) {
    if (region.holds(address, bytes)) report(self, "out of bounds", "writes the read-only " + region.name());
  }
  report(self, "out of bounds", fmt::format("{} {} bytes at {}", verb(use), bytes, place_of(job, address)));
}

}  // namespace

bool is_register(const Thread& self, const void* address) { return self.stack_top - number_of(address) <= stack_bytes; }

Register& register_at(Thread& self, const void* address) {
  const std::size_t index = (self.stack_top - 1 - number_of(address)) / 4;
  if (index >= self.registers.size()) self.registers.resize(index + 1);
  return self.registers[index];
}

void use_registers(Thread& self, const void* address, std::size_t bytes, Use use) {
  if (!is_register(self, address)) report(self, "invalid operation", "passes memory where registers are needed");
  if (self.wgmma_fences == 0) return;
  const Warpgroup& group = self.block->warpgroups[self.index / warpgroup_threads];
  const Time finished = group.wgmmas.finished().time;
  for (std::size_t offset = 0; offset < bytes; offset += 4) {
    Register& history = register_at(self, static_cast<const std::byte*>(address) + offset);
    if (history.written_until > finished || (use != Use::read && history.read_until > finished)) {
      report(self, "missing wait", fmt::format("{} a register that a wgmma is still using", verb(use)),
             "the latest wgmma is at " + self.machine->job.code.quote(group.last_wgmma));
    }
    if (use != Use::read) history.changed_at = self.wgmma_fences;
  }
}

std::size_t shared_offset(const Thread& self, const void* address, std::size_t bytes, std::size_t alignment) {
  if (!near_shared(self, address)) report(self, "out of bounds", "passes an address that is not in shared memory");
  const std::size_t size = self.machine->job.shape.shared_bytes;
  const std::size_t offset = number_of(address) - number_of(self.block->shared);
  if (offset > size || bytes > size - offset) {
    report(self, "out of bounds",
           fmt::format("uses {} bytes at byte {} of shared memory, which has {}", bytes,
                       static_cast<std::ptrdiff_t>(offset), size));
  }
  if ((offset & (alignment - 1)) != 0) {
    report(self, "misaligned access",
           fmt::format("uses byte {} of shared memory, which must be a multiple of {}", offset, alignment));
  }
  return offset;
}

void check_alignment(const Thread& self, const void* address, std::size_t alignment, Use use) {
  if ((number_of(address) & (alignment - 1)) == 0) return;
  report(self, "misaligned access",
         fmt::format("needs a multiple of {} bytes, but {} {}", alignment, verb(use),
                     place_of(self.machine->job, number_of(address))));
}

void check_global(const Thread& self, const void* address, std::size_t bytes, std::size_t alignment, Use use) {
  const Job& job = self.machine->job;
  const std::uintptr_t number = number_of(address);
  const auto allows = [&](const Region& region) {
    return region.holds(number, bytes) && (use == Use::read || region.writable());
  };
  if (std::ranges::none_of(job.regions, allows)) report_outside(self, number, bytes, use);
  check_alignment(self, address, alignment, use);
  if (job.shape.dependent && !self.clock.knows({0, 1})) {
    report(self, "missing wait", fmt::format("{} global memory before the previous kernel has ended", verb(use)));
  }
}

Block& visit(Thread& self, int rank) {
  std::vector<Block>& blocks = self.machine->blocks;
  if (rank < 0 || rank >= std::ssize(blocks)) {
    report(self, "out of bounds", fmt::format("names block {} of a cluster of {}", rank, blocks.size()));
  }
  Block& block = blocks[rank];
  if (block.running == 0) report(self, "missing wait", "uses the shared memory of a block that has exited");
  if (&block != self.block) block.visits[self.number] = access_by(self, Use::read);
  return block;
}

bool use_memory(const Thread& self, const void* address, std::size_t bytes, std::size_t alignment, Use use) {
  const bool shared = near_shared(self, address);
  if (shared) {
    use_shared(self, *self.block, shared_offset(self, address, bytes, alignment), bytes, access_by(self, use));
  } else {
    check_global(self, address, bytes, alignment, use);
  }
  return shared;
}

void access(Thread& self, const void* address, long bytes, long alignment, Use use) {
  if (is_register(self, address)) return use_registers(self, address, bytes, use);
  const bool shared = use_memory(self, address, bytes, alignment, use);
  if (self.machine->traffic.note(self.site, self.lane, number_of(address), static_cast<int>(bytes), shared,
                                 use != Use::read)) {
    wake(self);
    suspend(self);
  }
}

void cluster_read(Thread& self, void* to, const void* from, int bytes, int rank) {
  const std::size_t offset = shared_offset(self, from, bytes, bytes);
  Block& block = visit(self, rank);
  use_shared(self, block, offset, bytes, access_by(self, Use::read));
  use_registers(self, to, bytes, Use::write);
  self.machine->traffic.note(self.site, self.lane, offset, bytes, true, false);
  std::memcpy(to, block.shared + offset, bytes);
}

}  // namespace warploom::emulator
