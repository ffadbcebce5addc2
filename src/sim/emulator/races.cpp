#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <tuple>

#include "sim/emulator/machine.h"

namespace warploom::emulator {
namespace {

/// Calls `visit` with the number of each 16-byte chunk in the range, and a bit for each of its bytes that is.
template <class Visit>
void for_each_chunk(std::size_t offset, std::size_t bytes, Visit visit) {
  for (const std::size_t end = offset + bytes; offset < end;) {
    const std::size_t count = std::min(end - offset, 16 - offset % 16);
    visit(offset / 16, static_cast<std::uint16_t>(((1U << count) - 1) << offset % 16));
    offset += count;
  }
}

/// Bulk stores and wgmma see an ordinary write only through a proxy fence, by the writer or by the reader.
bool is_fenced(const Thread& reader, const Access& write) {
  const Thread& writer = reader.machine->threads[write.thread];
  if (write.kind == Access::async_copy) return reader.fenced.knows(write.epoch) || writer.fenced.knows(write.epoch);
  const std::vector<Time>& fences = writer.proxy_fences;
  const auto fence = std::ranges::upper_bound(fences, write.epoch.time);
  return (fence != fences.end() && reader.clock.knows({write.epoch.agent, *fence})) || reader.fenced.knows(write.epoch);
}

void check_chunk(const Thread& self, const Chunk& chunk, std::size_t number, std::uint16_t bytes, const Access& now) {
  const bool needs_fence = now.use == Use::read && now.kind != Access::plain;
  const auto check = [&](const std::vector<Access>& history) {
    for (const Access& earlier : history) {
      const unsigned common = earlier.bytes & bytes;
      if (common == 0) continue;
      const std::size_t offset = number * 16 + std::countr_zero(common);
      if (!self.clock.knows(earlier.epoch)) report_race(self, now, earlier, offset);
      if (needs_fence && (earlier.kind == Access::plain || earlier.kind == Access::async_copy) &&
          !is_fenced(self, earlier)) {
        report(
            self, "missing proxy fence", fmt::format("starts to read byte {} of shared memory", offset),
            "but no fence_async_proxy and barrier follow the write at " + self.machine->job.code.quote(earlier.site));
      }
    }
  };
  check(chunk.writes);
  if (now.use != Use::read) check(chunk.reads);
  if (now.use != Use::atomic) check(chunk.atomics);
}

/// Keeps only each agent's latest access to each set of bytes.
void compact(std::vector<Access>& history) {
  std::ranges::sort(history, std::greater{}, [](const Access& access) {
    return std::tuple(access.epoch.agent, access.bytes, access.epoch.time);
  });
  const auto repeats = std::ranges::unique(
      history, {}, [](const Access& access) { return std::pair(access.epoch.agent, access.bytes); });
  history.erase(repeats.begin(), repeats.end());
}

void remember(std::vector<Access>& history, const Access& access) {
  if (!history.empty() && history.back().epoch.agent == access.epoch.agent && history.back().bytes == access.bytes) {
    history.back() = access;
    return;
  }
  if (history.size() == history.capacity() && history.size() >= 64) {
    compact(history);
    history.reserve(2 * history.size());
  }
  history.push_back(access);
}

void forget(std::vector<Access>& history, std::uint16_t bytes) {
  for (Access& access : history) access.bytes &= ~bytes;
  std::erase_if(history, [](const Access& access) { return access.bytes == 0; });
}

}  // namespace

Access access_by(const Thread& self, Use use, Access::Kind kind, Epoch epoch) {
  return {
      .site = self.site, .epoch = epoch, .thread = static_cast<std::uint16_t>(self.number), .kind = kind, .use = use};
}

void check_order(const Thread& self, const Block& block, std::size_t offset, std::size_t bytes, const Access& access) {
  for_each_chunk(offset, bytes, [&](std::size_t number, std::uint16_t mask) {
    check_chunk(self, block.history[number], number, mask, access);
  });
}

void use_shared(const Thread& self, Block& block, std::size_t offset, std::size_t bytes, const Access& access) {
  for_each_chunk(offset, bytes, [&](std::size_t number, std::uint16_t mask) {
    Chunk& chunk = block.history[number];
    check_chunk(self, chunk, number, mask, access);
    Access part = access;
    part.bytes = mask;
    if (access.use != Use::write) return remember(access.use == Use::read ? chunk.reads : chunk.atomics, part);
    // Whatever comes after this write also comes after all that the write was checked against.
    forget(chunk.writes, mask);
    forget(chunk.reads, mask);
    forget(chunk.atomics, mask);
    chunk.writes.push_back(part);
  });
}

}  // namespace warploom::emulator
