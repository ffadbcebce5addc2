#include "lower/tile/expand.h"

#include <algorithm>

namespace warploom {
namespace {

constexpr std::int64_t opaque_side = 16;

Expr in_registers(const TileLaunch& tiles, const Expr& element, const Spread& spread, const Expr& slot) {
  const Layout& layout = buffer_of(tiles, element).layout;
  if (compacted(layout) == spread.layout && spread_of(tiles, element).axes == spread.axes) {
    return load(element->name, element->type, {slot});
  }
  // The layouts agree on threads, so every thread finds the element where thread 0 finds its own.
  const Substitution axes = axes_at(spread, coordinates_of(spread.layout, {.slot = slot}));
  const Expr first = slot_at(layout, substitute(element, axes)->args);
  return load(element->name, element->type, {first + umod(slot, opaque_slots(layout))});
}

Block expand_release(const TileLaunch& tiles, const Expr& release) {
  const std::int64_t blocks = release->constants[0];
  const Expr& barrier = release->args[1];
  return {only_if(
      both(release->args[0], less(tiles.lane, blocks)),
      {blocks == 1 ? effect("barrier_arrive", {barrier}) : effect("barrier_arrive_at", {barrier, tiles.lane})})};
}

/// Unless the vendor's compiler knows that a warp's lanes agree, it keeps no address in uniform registers afterwards.
Expr any_in_group(const Expr& barrier, const Expr& threads, const Expr& flag) {
  const Expr any = call("sync_group_any", Type::boolean, {barrier, threads, flag});
  return binary(Op::not_equal, call("warp_uniform", Type::i32, {cast(Type::i32, any)}), 0);
}

Expr any_in_team(const TileLaunch& tiles, const Expr& flag) {
  if (tiles.team_threads == tiles.launch.block[0]) return call("sync_block_any", Type::boolean, {flag});
  return any_in_group(tiles.team + first_team_barrier, tiles.team_threads, flag);
}

/// To tile statements, the block is the team: a producer that lowering adds takes no part in their votes.
Expr expand_vote(const TileLaunch& tiles, const Expr& condition) {
  if (condition->op != Op::call) return condition;
  if (condition->name == "sync_block_any") return any_in_team(tiles, condition->args[0]);
  if (condition->name != "sync_warpgroup_any") return condition;
  return any_in_group(udiv(tiles.warp, warps_per_store) + first_group_barrier, warps_per_store * tiles.target->lanes,
                      condition->args[0]);
}

Block expand_arrival(TileLaunch& tiles, const Arrival& arrival) {
  const Expr is_last = call("count_arrival", Type::boolean, {arrival.counter, arrival.count});
  const Expr counted = both(equal(tiles.thread, 0), binary(Op::logical_or, equal(arrival.count, 1), is_last));
  const Expr last = variable(tiles.names->fresh("arrived_last"), Type::boolean);
  return {sync_team(tiles), {Let{last->name, any_in_team(tiles, counted)}}, only_if(last, arrival.body)};
}

Block expand_declaration(const TileLaunch& tiles, const Decl& decl, Block& shared) {
  Buffer buffer = tiles.buffers.at(decl.buffer.name);
  if (buffer.space == Space::shared) {
    buffer.shape = {shared_bytes_of(buffer) / bytes_of(buffer.type)};
  } else if (!buffer.layout.dimensions.empty()) {
    buffer.shape = {slots_of(buffer.layout)};
  }
  buffer.layout = {};
  if (buffer.space != Space::shared) return {{Decl{buffer}}};
  shared.push_back({Decl{buffer}});
  return {};
}

/// The roles become the arms of one branch: the vendor's compiler moves registers between roles only in that form.
Block join_roles(const TileLaunch& tiles, Block block) {
  const auto is_role = [](const Stmt& stmt) { return as<Role>(stmt) != nullptr; };
  const auto first = std::ranges::find_if(block, is_role);
  const auto end = std::find_if_not(first, block.end(), is_role);
  if (first == end) return block;
  const Expr warp =
      call("warp_uniform", Type::i32, {udiv(call("thread_index", Type::i32, {}, {0}), tiles.target->lanes)});
  const Expr index = variable(tiles.names->fresh("block_warp"), Type::i32);
  const int equal_share = tiles.target->register_file / tiles.launch.block[0];
  Block chain;
  for (auto stmt = end; stmt != first;) {
    Role& role = *as<Role>(*--stmt);
    if (role.registers > 0) {
      role.body.insert(role.body.begin(), effect(role.registers > equal_share ? "grow_registers" : "shrink_registers",
                                                 {}, {role.registers}));
    }
    Expr inside = less_equal(role.begin / tiles.target->lanes, index);
    if (role.end < tiles.launch.block[0]) inside = both(inside, less(index, role.end / tiles.target->lanes));
    chain = chain.empty() && stmt != first ? role.body : Block{only_if(inside, role.body, chain)};
  }
  chain.insert(chain.begin(), {Let{index->name, warp}});
  block.insert(block.erase(first, end), chain.begin(), chain.end());
  return block;
}

}  // namespace

Holder holder_at(const TileLaunch& tiles, const Spread& spread, const Expr& slot) {
  Holder holder = {tiles.warp, tiles.lane, slot};
  const std::int64_t slots = opaque_slots(spread.layout);
  if (slots == 1) return holder;
  const Expr position = cast(Type::i32, with_args(tiles.positions, {umod(slot, slots)}));
  holder.opaque = {umod(udiv(position, opaque_side), opaque_side), umod(position, opaque_side)};
  return holder;
}

Expr at_slot(const TileLaunch& tiles, const Expr& expr, const Spread& spread, const Expr& slot) {
  const auto is_tile_in = [&](const Expr& node, Space space) {
    return node->op == Op::load && buffer_of(tiles, node).space == space &&
           !buffer_of(tiles, node).layout.dimensions.empty();
  };
  const Expr held = rewrite(expr, [&](const Expr& node) {
    return is_tile_in(node, Space::registers) ? in_registers(tiles, node, spread, slot) : node;
  });
  const Expr placed = substitute(held, axes_at(spread, coordinates_of(spread.layout, holder_at(tiles, spread, slot))));
  return rewrite(simplify(placed, tiles.scope.ranges),
                 [&](const Expr& node) { return is_tile_in(node, Space::shared) ? in_shared(tiles, node) : node; });
}

Expr in_shared(const TileLaunch& tiles, const Expr& element, bool swizzle) {
  const Layout& layout = buffer_of(tiles, element).layout;
  const int bytes = bytes_of(element->type);
  const Ranges& ranges = tiles.scope.ranges;
  const Expr offset = simplify(udiv(simplify(byte_at(layout, element->args), ranges), bytes), ranges);
  return load(element->name, element->type, {swizzle ? swizzled(offset, layout.swizzle, bytes, ranges) : offset});
}

void expand(TileLaunch& tiles) {
  Block shared;
  defer_shuffles(tiles);
  load_runs_by_lanes(tiles);
  const Block body = rewrite(tiles.launch.body, [&](Stmt stmt) -> Block {
    if (const auto* decl = as<Decl>(stmt)) return expand_declaration(tiles, *decl, shared);
    if (const auto* map = as<Map>(stmt)) return expand_map(tiles, *map);
    if (const auto* mma = as<Mma>(stmt)) return expand_mma(tiles, *mma);
    if (const auto* arrival = as<Arrival>(stmt)) return expand_arrival(tiles, *arrival);
    if (const auto* copy = as<Copy>(stmt)) {
      return is_bulk(*copy) ? expand_bulk_copy(tiles, *copy) : expand_copy(tiles, *copy);
    }
    if (auto* branch = as<If>(stmt)) branch->condition = expand_vote(tiles, branch->condition);
    const auto* marker = as<Call>(stmt);
    if (marker != nullptr && marker->call->name == release_marker) return expand_release(tiles, marker->call);
    if (marker != nullptr && marker->call->name == lanes_marker)
      return tiles.lane_totals.at(marker->call->args[0]->name);
    return {std::move(stmt)};
  });
  Block prefetches;
  for (const Stmt& stmt : tiles.host) {
    prefetches.push_back(effect("prefetch_tensor_map", {variable(as<TensorMap>(stmt)->name, Type::tensor_map)}));
  }
  shared.push_back(only_if(equal(call("thread_index", Type::i32, {}, {0}), 0), prefetches));
  append(shared, join_roles(tiles, body));
  tiles.launch.body = std::move(shared);
}

}  // namespace warploom
