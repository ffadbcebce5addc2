#pragma once

#include "lower/tile/passes.h"

namespace warploom {

/// Asynchronous work completes in order within each of these.
enum class Queue : std::uint8_t { products, copies, stores };
constexpr std::size_t queue_count = 3;

/// A read or write of a register tile, a shared buffer, or one slot of a ring.
struct TileAccess {
  std::string buffer;
  bool writes = false;
  std::string counter;     ///< The ring's, if the slot is known.
  std::int64_t later = 0;  ///< The slot is that of the use so many after the current one.
  std::int64_t depth = 1;
  auto operator<=>(const TileAccess&) const = default;
};

/// What one statement does, without those inside it.
struct Operation {
  std::vector<TileAccess> accesses;
  std::optional<Queue> queue;
  bool only_waits = false;  ///< It hands its slots to the producer, which makes other threads wait by itself.
};
Operation operation_of(const TileLaunch& tiles, const Stmt& stmt);

/// What may still be going on at some point of the program, on any path to it.
struct InFlight {
  /// Each pending access, with the fewest groups that were committed after its own; -1 until that one is.
  std::array<std::map<TileAccess, int>, queue_count> queues;
  std::set<TileAccess> unsynchronised;  ///< Done, but no barrier has told the other threads.
  std::set<TileAccess> unfenced;        ///< Ordinary writes that the asynchronous units may not see yet.
  bool operator==(const InFlight&) const = default;
};

/// What must come before a statement, in this order.
struct Needs {
  std::array<std::optional<int>, queue_count> waits;  ///< The groups that may stay pending.
  std::set<std::string> retired_registers;
  bool proxy_fence = false;
  std::int64_t barrier_warps = 0;
};

InFlight joined(InFlight a, const InFlight& b);
/// Strengthens `needs` until the operation conflicts with nothing, and applies them to `state`.
void resolve(const TileLaunch& tiles, const Operation& operation, Needs& needs, InFlight& state);
/// Records that the operation has started.
void start(const TileLaunch& tiles, const Operation& operation, InFlight& state);
void commit(Queue queue, InFlight& state);
void advance(const std::string& counter, InFlight& state);

}  // namespace warploom
