#pragma once

#include "common/loops.h"
#include "common/views.h"
#include "ir/traverse.h"
#include "target/target.h"

namespace warploom {

/// One launch on its way from Tiles to Threads, with what its passes look up.
struct TileLaunch {
  const Target* target = nullptr;
  Names* names = nullptr;
  Launch launch;
  std::map<std::string, Buffer> buffers;  ///< Global ones and the launch's own. The `Decl`s only mark their scopes.
  TileScope scope;
  int team_threads = 0;  ///< The threads that a tile belongs to.
  /// Variables that are defined on entry. `thread` and `warp` count from the start of the team.
  Expr team = 0;
  Expr thread;
  Expr warp;
  Expr lane;
  Expr positions;  ///< The array that holds each slot's `row * 16 + column` in an opaque fragment, if there are any.
  std::set<std::string> produced;                 ///< The shared tiles that a producer fills.
  std::set<std::string> sent;                     ///< And those that a sender empties.
  std::map<std::string, Block> lane_totals;       ///< See `defer_shuffles`. Each with the shuffles that it is owed.
  std::map<Type, std::string> exchanges;          ///< The shared arrays through which warps combine their totals.
  std::map<std::string, std::string> loop_names;  ///< Unrolled loops that do not nest reuse a name.
  Block host;                                     ///< What the host does before the launch.
};

inline const Buffer& buffer_of(const TileLaunch& tiles, const Expr& element) { return tiles.buffers.at(element->name); }
inline int warps_of(const TileLaunch& tiles) { return tiles.team_threads / tiles.target->lanes; }

inline bool is_bulk(const Copy& copy) { return copy.engine == Engine::bulk || copy.engine == Engine::bulk_add; }
bool touches(const Stmt& stmt, const std::string& buffer);
/// A new `i32` variable that lies in `range`.
Expr fresh_variable(TileLaunch& tiles, const std::string& stem, Range range);
/// Registers a new buffer, whose name is only a stem so far, and returns its declaration.
Stmt declare(TileLaunch& tiles, Buffer& buffer);
Stmt only_if(const Expr& condition, Block then, Block otherwise = {});
/// `for index in 0..count unrolled`; the body sees the index, or 0 if there is one trip.
Block unrolled(TileLaunch& tiles, const std::string& stem, std::int64_t count,
               const std::function<Block(const Expr&)>& body);

/// Between passes, `release(condition, barrier, slots...)` hands a channel's slots back to its producer.
constexpr const char* release_marker = "release";

/// The warps that send their part of a tile off together. Fewer would make small boxes; more wait for each other.
constexpr std::int64_t warps_per_store = 4;

/// Hardware barriers, which threads name by number. 0 is the whole block's.
constexpr int first_team_barrier = 1;
constexpr int first_turn_barrier = 3;
constexpr int first_group_barrier = 5;
/// Waits for the threads of the team.
Stmt sync_team(const TileLaunch& tiles);
/// In a dependent launch, waits for the kernel before, and lets the next one set itself up.
Block start_after_previous(const TileLaunch& tiles);

/// Keeps the vendor's compiler from moving uses of a register tile across this point.
Stmt pin(const Buffer& tile);

/// Starts a sum with its first product instead of with zeros, where the atom can.
void fold_fills(TileLaunch& tiles);
/// Gives every tile a layout.
void lay_out(TileLaunch& tiles);
/// Declares shared memory for the reductions that cross warps.
void reserve_exchanges(TileLaunch& tiles);
/// Gives each shared tile that has several slots a leading dimension and a counter, and runs copies ahead.
void pipeline(TileLaunch& tiles);
std::int64_t shared_bytes_of(const Buffer& buffer);
/// Gives each shared buffer its offset. Buffers that are never live together share memory.
void allocate(TileLaunch& tiles);
/// Adds the commits, waits, fences and barriers that the dependences need.
void synchronise(TileLaunch& tiles);
/// Replaces each tile statement by what one thread does.
void expand(TileLaunch& tiles);

/// Lowers every launch that has tile axes, and leaves the rest of the kernel alone.
Kernel lower_tiles(const Kernel& kernel, const Target& target);

}  // namespace warploom
