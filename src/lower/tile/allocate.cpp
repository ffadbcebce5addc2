#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ir/digits.h"
#include "lower/tile/passes.h"

namespace warploom {
namespace {

/// A shared buffer, and the first and last of the launch's outermost statements that use it.
struct Lifetime {
  Buffer* buffer = nullptr;
  std::size_t first = 0;
  std::size_t last = 0;
};

std::vector<Lifetime> lifetimes_of(TileLaunch& tiles) {
  // Beside a producer, only the consumers' own tiles can tell when they are dead. A sender's slots need that room.
  const auto* consumers = tiles.launch.body.empty() ? nullptr : as<Role>(tiles.launch.body.back());
  const Block& body = consumers != nullptr ? consumers->body : tiles.launch.body;
  std::vector<Effects> effects;
  for (const Stmt& stmt : body) effects.push_back(effects_of(stmt));
  std::vector<Lifetime> lifetimes;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl == nullptr || decl->buffer.space != Space::shared) return;
    Lifetime life = {&tiles.buffers.at(decl->buffer.name), body.size(), 0};
    const bool is_exchange = std::ranges::count(tiles.exchanges | std::views::values, decl->buffer.name) > 0;
    const std::string& name = decl->buffer.name;
    const bool concurrent = consumers != nullptr && (life.buffer->layout.dimensions.empty() || tiles.sent.empty() ||
                                                     tiles.produced.contains(name) || tiles.sent.contains(name));
    for (std::size_t at = 0; at < body.size(); ++at) {
      if (concurrent || is_exchange || effects[at].reads.contains(life.buffer->name) ||
          effects[at].writes.contains(life.buffer->name)) {
        life = {life.buffer, std::min(life.first, at), at};
      }
    }
    lifetimes.push_back(life);
  });
  return lifetimes;
}

/// A swizzle reads the bits of an address, so its pattern must start where the buffer does.
std::int64_t alignment_of(const Buffer& buffer) {
  if (buffer.layout.dimensions.empty()) return buffer.type == Type::i64 ? 8 : 128;
  const Swizzle& swizzle = buffer.layout.swizzle;
  return std::int64_t{1} << std::clamp(swizzle.from + swizzle.bits, 7, 10);
}

}  // namespace

std::int64_t shared_bytes_of(const Buffer& buffer) {
  if (!buffer.layout.dimensions.empty()) return bytes_of(buffer.layout);
  Expr count = bytes_of(buffer.type);
  for (const Expr& extent : buffer.shape) count = count * extent;
  if (!as_integer(count)) throw Error(fmt::format("the shared buffer {} needs a constant shape", buffer.name));
  return count->integer;
}

void allocate(TileLaunch& tiles) {
  std::vector<Lifetime> lifetimes = lifetimes_of(tiles);
  // Beside a sender, tiles that take turns come last, so that no lasting one lies between them.
  std::ranges::sort(lifetimes, {}, [&](const Lifetime& life) {
    const bool takes_turns = !tiles.sent.empty() && life.first > 0;
    const std::int64_t alignment = alignment_of(*life.buffer);
    return std::tuple(alignment <= 128, takes_turns, -alignment, life.buffer->name);
  });
  std::int64_t total = 0;
  for (auto life = lifetimes.begin(); life != lifetimes.end(); ++life) {
    std::int64_t offset = 0;
    for (auto placed = lifetimes.begin(); placed != life; ++placed) {
      if (placed->first > life->last || life->first > placed->last) continue;
      offset = std::max(offset, placed->buffer->offset + shared_bytes_of(*placed->buffer));
    }
    life->buffer->offset = round_up(offset, alignment_of(*life->buffer));
    total = std::max(total, life->buffer->offset + shared_bytes_of(*life->buffer));
  }
  if (total > tiles.target->shared_bytes) {
    throw Error(fmt::format("{} needs {} bytes of shared memory, and {} has {}", tiles.launch.name, total,
                            tiles.target->name, tiles.target->shared_bytes));
  }
  tiles.launch.shared_bytes = total;
}

}  // namespace warploom
