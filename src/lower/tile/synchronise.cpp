#include <algorithm>

#include "ir/digits.h"
#include "lower/tile/hazards.h"

namespace warploom {
namespace {

using Plan = std::map<const Stmt*, Needs>;

void walk(const TileLaunch& tiles, const Block& block, Plan& plan, InFlight& state);

/// What is in flight on entry is settled before a loop or a branch, not inside it. A ring that turns inside is left
/// to the statements there.
void resolve_on_entry(const TileLaunch& tiles, const Stmt& stmt, Plan& plan, InFlight& state) {
  const std::set<std::string> written = effects_of(stmt).writes;
  for (const Block* block : blocks_of(stmt)) {
    visit(*block, [&](const Stmt& inner) {
      Operation operation = operation_of(tiles, inner);
      std::erase_if(operation.accesses, [&](const TileAccess& access) { return written.contains(access.counter); });
      resolve(tiles, operation, plan[&stmt], state);
    });
  }
}

void walk_loop(const TileLaunch& tiles, const For& loop, Plan& plan, InFlight& state) {
  constexpr std::int64_t most_exact_trips = 16;
  const std::int64_t trips = as_integer(loop.step) == 1 ? as_integer(loop.end - loop.begin).value_or(-1) : -1;
  if (trips >= 0 && trips <= most_exact_trips) {
    for (std::int64_t trip = 0; trip < trips; ++trip) walk(tiles, loop.body, plan, state);
    return;
  }
  while (true) {
    const InFlight before = state;
    walk(tiles, loop.body, plan, state);
    state = joined(std::move(state), before);
    if (state == before) return;
  }
}

void walk_simple(const TileLaunch& tiles, const Stmt& stmt, Plan& plan, InFlight& state) {
  const Operation operation = operation_of(tiles, stmt);
  resolve(tiles, operation, plan[&stmt], state);
  start(tiles, operation, state);
  const auto* effect = as<Call>(stmt);
  if (effect != nullptr && effect->call->name == "copy_async_commit") commit(Queue::copies, state);
  const auto* store = as<Store>(stmt);
  if (store == nullptr || !store->target->args.empty()) return;
  if (store->combine) {
    advance(store->target->name, state);
    return;
  }
  // A counter that is set anew says nothing of the slots that are in flight.
  InFlight turned = state;
  for (int turn = 0; turn < 16; ++turn) {
    advance(store->target->name, turned);
    state = joined(std::move(state), turned);
  }
}

void walk(const TileLaunch& tiles, const Block& block, Plan& plan, InFlight& state) {
  for (const Stmt& stmt : block) {
    if (blocks_of(stmt).empty()) {
      walk_simple(tiles, stmt, plan, state);
      continue;
    }
    resolve_on_entry(tiles, stmt, plan, state);
    if (const auto* loop = as<For>(stmt)) {
      walk_loop(tiles, *loop, plan, state);
      continue;
    }
    InFlight after = as<If>(stmt) != nullptr ? InFlight() : state;
    for (const Block* branch : blocks_of(stmt)) {
      InFlight inside = state;
      walk(tiles, *branch, plan, inside);
      after = joined(std::move(after), inside);
    }
    state = std::move(after);
  }
}

Block statements_for(const TileLaunch& tiles, const Needs& needs) {
  constexpr std::array<const char*, queue_count> waits = {"wgmma_wait", "copy_async_wait", "bulk_wait_read"};
  Block block;
  for (std::size_t queue = 0; queue < queue_count; ++queue) {
    if (needs.waits.at(queue)) block.push_back(effect(waits.at(queue), {}, {*needs.waits.at(queue)}));
  }
  for (const std::string& name : needs.retired_registers) block.push_back(pin(tiles.buffers.at(name)));
  if (needs.proxy_fence) block.push_back(effect("fence_async_proxy"));
  if (needs.barrier_warps == warps_of(tiles)) {
    block.push_back(sync_team(tiles));
  } else if (needs.barrier_warps > 0) {
    const Expr group = udiv(tiles.team * warps_of(tiles) + tiles.warp, needs.barrier_warps);
    block.push_back(effect("sync_group", {group + first_group_barrier, needs.barrier_warps * tiles.target->lanes}));
  }
  return block;
}

Block with_plan(const TileLaunch& tiles, Block& block, const Plan& plan) {
  Block result;
  for (Stmt& stmt : block) {
    const auto needs = plan.find(&stmt);
    if (needs != plan.end()) append(result, statements_for(tiles, needs->second));
    for (Block* inner : blocks_of(stmt)) *inner = with_plan(tiles, *inner, plan);
    result.push_back(std::move(stmt));
  }
  return result;
}

Block synchronised(const TileLaunch& tiles, Block block) {
  Plan plan;
  InFlight state;
  walk(tiles, block, plan, state);
  Block result = with_plan(tiles, block, plan);
  // Shared memory must outlive the stores that read it.
  if (!state.queues.at(static_cast<std::size_t>(Queue::stores)).empty())
    result.push_back(effect("bulk_wait_read", {}, {0}));
  return result;
}

}  // namespace

Stmt pin(const Buffer& tile) {
  return effect("pin_registers", {address(tile.name, tile.type, {0})},
                {slots_of(tile.layout) * bytes_of(tile.type) / 4});
}

void synchronise(TileLaunch& tiles) {
  Block& body = tiles.launch.body;
  if (tiles.produced.empty()) body = synchronised(tiles, std::move(body));
  for (Stmt& stmt : body) {
    if (auto* role = as<Role>(stmt)) role->body = synchronised(tiles, std::move(role->body));
  }
}

}  // namespace warploom
