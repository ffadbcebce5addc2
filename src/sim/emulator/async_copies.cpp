#include <fmt/format.h>

#include <cstring>

#include "sim/emulator/operations.h"

namespace warploom::emulator {

void copy_async(Thread& self, void* to, const void* from, int bytes, int begin, int end) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || begin < 0 || begin >= bytes || end < 0 || end > bytes) {
    report(self, "invalid operation", fmt::format("copies bytes {} to {} of {} asynchronously", begin, end, bytes));
  }
  Machine& machine = *self.machine;
  const std::size_t offset = shared_offset(self, to, bytes, bytes);
  const Epoch landed = self.async_copies.next(machine);
  use_shared(self, *self.block, offset, bytes, access_by(self, Use::write, Access::async_copy, landed));
  machine.traffic.note(self.site, self.lane, offset, bytes, true, true);
  const std::byte* wanted = static_cast<const std::byte*>(from) + begin;
  if (end > 0) {
    // The hardware reads the unwanted bytes too, which is safe only if they share the vector with one that exists.
    const int first = std::min(begin, end - 1);
    check_global(self, wanted + (first - begin), end - first, 1, Use::read);
    check_alignment(self, from, bytes, Use::read);
    machine.traffic.note(self.site, self.lane, reinterpret_cast<std::uintptr_t>(from), bytes, false, false);
  }
  self.async_copies.push([=] {
    std::memset(to, 0, bytes);
    std::memset(to, poison, std::min(begin, end));
    if (end > begin) std::memcpy(static_cast<std::byte*>(to) + begin, wanted, end - begin);
  });
}

void copy_async_commit(Thread& self) { self.async_copies.commit(); }

void copy_async_wait(Thread& self, int pending) {
  self.async_copies.wait(pending);
  self.clock.own[Clock::async_copies] = self.async_copies.awaited();
}

}  // namespace warploom::emulator
