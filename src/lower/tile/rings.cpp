#include "lower/tile/rings.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/digits.h"

namespace warploom {
namespace {

void add_leading_dimension(Buffer& tile, std::int64_t size) {
  const Swizzle& swizzle = tile.layout.swizzle;
  const std::int64_t period = std::int64_t{1} << std::max(7, swizzle.from + swizzle.bits);
  const Digit digit = {Place::byte, size, round_up(bytes_per_group(tile.layout), period)};
  tile.layout.dimensions.insert(tile.layout.dimensions.begin(), {digit});
  tile.shape.insert(tile.shape.begin(), size);
}

Block with_leading_subscript(Block block, const std::string& tile, const Expr& subscript) {
  return map_expressions(std::move(block), [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if ((node->op != Op::load && node->op != Op::address) || node->name != tile) return node;
      std::vector<Expr> subscripts = node->args;
      subscripts.insert(subscripts.begin(), subscript);
      return with_args(node, std::move(subscripts));
    });
  });
}

/// An atom that reads shared memory needs nothing of its own threads, so what runs ahead of it is a producer's work.
bool is_produced(const TileLaunch& tiles, const Copy& copy) {
  bool is_operand = false;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* mma = as<Mma>(stmt);
    const std::string& tile = copy.target.element->name;
    is_operand |= mma != nullptr && (mma->a->name == tile || mma->b->name == tile);
  });
  return copy.engine == Engine::bulk || copy.engine == Engine::realigned ||
         (copy.engine == Engine::async && is_operand);
}

/// Copies that run ahead share a ring if they stand together; the others if they are in one block.
std::vector<Ring> rings_filled_in(TileLaunch& tiles, const Block& block) {
  std::vector<Ring> rings;
  bool follows_a_fill = false;
  for (const Stmt& stmt : block) {
    const auto* copy = as<Copy>(stmt);
    const bool is_fill = copy != nullptr && buffer_of(tiles, copy->target.element).space == Space::shared &&
                         (copy->depth > 1 || is_produced(tiles, *copy));
    if (is_fill) {
      const bool produced = is_produced(tiles, *copy);
      const Ring ring = {.depth = copy->depth, .ahead = copy->ahead || produced, .produced = produced};
      const bool joins = !rings.empty() && rings.back().depth == ring.depth && rings.back().ahead == ring.ahead &&
                         rings.back().produced == produced && (follows_a_fill || !ring.ahead);
      if (!joins) rings.push_back(ring);
      rings.back().tiles.push_back(copy->target.element->name);
      if (copy->multicast > 1) rings.back().releasers = tiles.launch.cluster;
    }
    follows_a_fill = is_fill;
  }
  return rings;
}

void make_rings(TileLaunch& tiles, Block& block, std::vector<Ring>& all) {
  for (Ring ring : rings_filled_in(tiles, block)) {
    // Blocks that follow each other may fill the same tiles, and then take the ring's slots in turn.
    const auto same = std::ranges::find(all, ring.tiles, &Ring::tiles);
    const bool is_new = same == all.end();
    ring.uses = is_new ? load(tiles.names->fresh(ring.tiles[0] + "_uses"), Type::i32) : same->uses;
    if (!is_new && (same->depth != ring.depth || same->produced != ring.produced || same->releasers != ring.releasers))
      throw Error(fmt::format("the copies that fill {} must agree in engine, depth and multicast", ring.tiles[0]));
    for (const std::string& name : ring.tiles) {
      Buffer& tile = tiles.buffers.at(name);
      if (is_new && tile.shape.size() != 2)
        throw Error(fmt::format("{} must have two axes, and always be filled together with the same tiles", name));
      if (is_new) add_leading_dimension(tile, ring.depth);
      block = with_leading_subscript(std::move(block), name, slot_of(ring));
    }
    block.push_back(count_use(ring));
    if (is_new) all.push_back(ring);
  }
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) make_rings(tiles, *inner, all);
  }
}

}  // namespace

std::vector<Ring> make_rings(TileLaunch& tiles) {
  std::vector<Ring> rings;
  make_rings(tiles, tiles.launch.body, rings);
  return rings;
}

void give_teams_their_tiles(TileLaunch& tiles, const std::vector<Ring>& rings) {
  for (auto& [name, buffer] : tiles.buffers) {
    if (buffer.space != Space::shared || !tiles.scope.locals.contains(name)) continue;
    const auto produces = [&, tile = name](const Ring& ring) {
      return ring.produced && std::ranges::count(ring.tiles, tile) > 0;
    };
    if (std::ranges::any_of(rings, produces)) continue;
    add_leading_dimension(buffer, tiles.launch.teams);
    tiles.launch.body = with_leading_subscript(std::move(tiles.launch.body), name, tiles.team);
  }
}

Expr slot_of(const Ring& ring, std::int64_t later) {
  return umod(ring.uses + (later + ring.depth) % ring.depth, ring.depth);
}

Stmt count_use(const Ring& ring) { return {Store{ring.uses, 1, Op::add}}; }

bool counts_use(const Stmt& stmt, const Ring& ring) {
  const auto* store = as<Store>(stmt);
  return store != nullptr && store->target == ring.uses;
}

bool fills(const Stmt& stmt, const Ring& ring) {
  const auto* copy = as<Copy>(stmt);
  return copy != nullptr && std::ranges::count(ring.tiles, copy->target.element->name) > 0;
}

}  // namespace warploom
