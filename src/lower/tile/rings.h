#pragma once

#include "lower/tile/passes.h"

namespace warploom {

/// Shared tiles that are filled together, each with `depth` slots. Every thread counts the uses, and never starts
/// again: use `n` is in slot `n % depth`.
struct Ring {
  std::vector<std::string> tiles;
  Expr uses;  ///< A load of the counter.
  int depth = 1;
  bool ahead = false;
  bool produced = false;  ///< A producer fills it.
  int releasers = 1;      ///< The blocks that must all be done with a slot before any of them fills it again.
};

/// Gives each ring's tiles their leading dimension, and counts a use at the end of the block that fills them.
/// Returns the rings; their counters are not declared yet.
std::vector<Ring> make_rings(TileLaunch& tiles);
/// Gives each team its own copy of the shared tiles that no producer fills.
void give_teams_their_tiles(TileLaunch& tiles, const std::vector<Ring>& rings);

/// The slot of the use that comes `later` after the current one.
Expr slot_of(const Ring& ring, std::int64_t later = 0);
Stmt count_use(const Ring& ring);
bool counts_use(const Stmt& stmt, const Ring& ring);
/// Whether the statement is one of the copies that fill the ring.
bool fills(const Stmt& stmt, const Ring& ring);

/// Runs the ring's copies `depth - 1` iterations ahead of their readers, in the same threads.
void run_ahead(TileLaunch& tiles, const Ring& ring);
/// Hands the rings' copies to a producer, which barriers keep in step with the teams.
/// Returns what the whole block does first.
Block split_roles(TileLaunch& tiles, const std::vector<Ring>& rings, const std::string& tile_index);

}  // namespace warploom
