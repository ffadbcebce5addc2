#include <algorithm>

#include "lower/tile/rings.h"
#include "lower/tile/sender.h"

namespace warploom {
namespace {

/// Deals the iterations of the loop at `grid.x` to the blocks. Returns its index's name if a loop remains.
std::string bind_grid(TileLaunch& tiles) {
  Block body;
  std::string persistent;
  for (Stmt& stmt : tiles.launch.body) {
    auto* loop = as<For>(stmt);
    if (loop == nullptr || loop->level != Level::grid_x) {
      body.push_back(std::move(stmt));
      continue;
    }
    if (as_integer(loop->begin) != 0 || as_integer(loop->step) != 1)
      throw Error(stmt.span, "a loop over tiles counts from 0 by 1");
    const Expr block = call("block_index", Type::i32, {}, {0});
    if (loop->end == tiles.launch.grid[0] && tiles.launch.teams == 1) {
      body.push_back({Let{loop->index->name, block}});
      append(body, std::move(loop->body));
      continue;
    }
    persistent = loop->index->name;
    body.push_back(
        {For{loop->index, block, loop->end, call("block_count", Type::i32, {}, {0}), std::move(loop->body)}});
  }
  tiles.launch.body = std::move(body);
  return persistent;
}

Block name_threads(const TileLaunch& tiles) {
  const Expr thread = call("thread_index", Type::i32, {}, {0});
  // Read from one lane, so that the vendor's compiler knows that it is the same across the warp.
  const Expr warp = call("warp_uniform", Type::i32, {udiv(thread, tiles.target->lanes)});
  Block block = {{Let{tiles.thread->name, umod(thread, tiles.team_threads)}},
                 {Let{tiles.lane->name, umod(thread, tiles.target->lanes)}},
                 {Let{tiles.warp->name, umod(warp, warps_of(tiles))}}};
  if (tiles.launch.teams > 1) block.push_back({Let{tiles.team->name, udiv(warp, warps_of(tiles))}});
  return block;
}

}  // namespace

void pipeline(TileLaunch& tiles) {
  std::vector<Ring> rings = make_rings(tiles);
  const std::string tile_index = bind_grid(tiles);
  Block setup = name_threads(tiles);
  append(setup, share_ticket(tiles));
  for (const Ring& ring : rings) {
    const Buffer counter = {.name = ring.uses->name, .type = Type::i32, .space = Space::registers};
    tiles.buffers[counter.name] = counter;
    append(setup, {{Decl{counter}}, {Store{ring.uses, 0}}});
    if (ring.ahead && !ring.produced) run_ahead(tiles, ring);
  }
  const bool has_producer = std::ranges::any_of(rings, &Ring::produced);
  if (tiles.launch.teams > 1) {
    if (tiles.launch.teams != 2 || !has_producer)
      throw Error("teams come in twos, and need tiles that a producer fills");
    give_teams_their_tiles(tiles, rings);
  }
  if (has_producer) {
    std::erase_if(rings, [](const Ring& ring) { return !ring.produced; });
    append(setup, split_roles(tiles, rings, tile_index));
  } else {
    append(setup, start_after_previous(tiles));
  }
  append(setup, std::move(tiles.launch.body));
  tiles.launch.body = std::move(setup);
}

}  // namespace warploom
