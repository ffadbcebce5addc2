#include <fmt/format.h>

#include <cstring>

#include "sim/emulator/operations.h"

namespace warploom::emulator {

void copy_async(Thread& self, void* to, const void* from, int bytes, int valid) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || valid < 0 || valid > bytes) {
    report(self, "invalid operation", fmt::format("copies {} valid bytes of {} asynchronously", valid, bytes));
  }
  Machine& machine = *self.machine;
  const std::size_t offset = shared_offset(self, to, bytes, bytes);
  const Epoch landed = self.async_copies.next(machine);
  use_shared(self, *self.block, offset, bytes, access_by(self, Use::write, Access::async_copy, landed));
  machine.traffic.note(self.site, self.lane, offset, bytes, true, true);
  if (valid > 0) {
    check_global(self, from, valid, bytes, Use::read);
    machine.traffic.note(self.site, self.lane, reinterpret_cast<std::uintptr_t>(from), bytes, false, false);
  }
  self.async_copies.push([=] {
    std::memset(to, 0, bytes);
    if (valid > 0) std::memcpy(to, from, valid);
  });
}

void copy_async_commit(Thread& self) { self.async_copies.commit(); }

void copy_async_wait(Thread& self, int pending) {
  self.async_copies.wait(pending);
  self.clock.own[Clock::async_copies] = self.async_copies.awaited();
}

}  // namespace warploom::emulator
