#include <algorithm>

#include "lower/tile/expand.h"

namespace warploom {
namespace {

bool has_warps(const Digits& digits) { return std::ranges::count(digits, Place::warp, &Digit::place) > 0; }

/// Whether the map folds an axis that several warps hold.
bool folds_warps(const TileLaunch& tiles, const Map& map) {
  const Expr& target = map.target.element;
  if (!map.combine || target->args.empty()) return false;
  return contains(map.value, [&](const Expr& node) {
    if (node->op != Op::load || buffer_of(tiles, node).space != Space::registers) return false;
    const std::vector<Digits>& dimensions = buffer_of(tiles, node).layout.dimensions;
    for (std::size_t at = 0; at < dimensions.size(); ++at) {
      if (has_warps(dimensions[at]) && !mentions(target, axis_in(node->args[at], tiles.scope))) return true;
    }
    return false;
  });
}

}  // namespace

void reserve_exchanges(TileLaunch& tiles) {
  std::map<Type, std::int64_t> slots;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* map = as<Map>(stmt);
    if (map == nullptr || !folds_warps(tiles, *map)) return;
    const Buffer& total = buffer_of(tiles, map->target.element);
    slots[total.type] = std::max(slots[total.type], slots_of(total.layout));
  });
  for (const auto& [type, count] : slots) {
    Buffer buffer = {.name = "exchange",
                     .type = type,
                     .shape = {count * tiles.launch.teams * tiles.team_threads},
                     .space = Space::shared};
    tiles.launch.body.insert(tiles.launch.body.begin(), declare(tiles, buffer));
    tiles.exchanges[type] = buffer.name;
  }
}

Block across_warps(TileLaunch& tiles, const Expr& element, Op op, const Digit& warps, const Spread& kept) {
  const std::int64_t slots = slots_of(kept.layout);
  const auto place = [&](const Expr& slot, const Expr& warp) {
    const Expr thread = warp * tiles.target->lanes + tiles.lane;
    return load(tiles.exchanges.at(element->type), element->type,
                {(tiles.team * slots + slot) * tiles.team_threads + thread});
  };
  const Expr first = tiles.warp - umod(udiv(tiles.warp, warps.stride), warps.size) * warps.stride;
  Block block = {sync_team(tiles)};
  append(block, unrolled(tiles, "i", slots, [&](const Expr& slot) -> Block {
           return {{Store{place(slot, tiles.warp), at_slot(tiles, element, kept, slot)}}};
         }));
  block.push_back(sync_team(tiles));
  // Every warp combines in the same order, so all hold the same bits.
  append(block, unrolled(tiles, "i", slots, [&](const Expr& slot) {
           const Expr own = at_slot(tiles, element, kept, slot);
           Block gather = {{Store{own, place(slot, first)}}};
           append(gather, unrolled(tiles, "e", warps.size - 1, [&](const Expr& other) -> Block {
                    return {{Store{own, place(slot, first + (other + 1) * warps.stride), op}}};
                  }));
           return gather;
         }));
  return block;
}

}  // namespace warploom
