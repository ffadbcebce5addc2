#include <algorithm>
#include <span>

#include "ir/digits.h"
#include "lower/tile/channels.h"
#include "lower/tile/sender.h"

namespace warploom {
namespace {

Stmt release(const TileLaunch& tiles, const Channel& channel, const Expr& condition, std::int64_t later) {
  const Expr slot = slot_of(channel.ring, later);
  std::vector<Expr> args = {condition, barrier_at(channel.empty, slot)};
  for (const std::string& name : channel.ring.tiles)
    args.push_back(address(name, tiles.buffers.at(name).type, {slot, 0, 0}));
  return effect(release_marker, args, {channel.ring.releasers});
}

/// Waits for the slot before its first reader and releases it after its last. If that reader is asynchronous, the
/// release sinks to where its result is used, which has to wait for it anyway. Returns false if the block has no such
/// place and `may_be_late`, and then leaves the release to the caller.
bool guard_readers(const TileLaunch& tiles, Block& block, const Channel& channel, bool may_be_late) {
  const Ring& ring = channel.ring;
  std::erase_if(block, [&](const Stmt& stmt) { return fills(stmt, ring); });
  const auto reads = [&](const Stmt& stmt) {
    return std::ranges::any_of(ring.tiles, [&](const std::string& name) { return touches(stmt, name); });
  };
  const auto use = std::ranges::find_if(block, [&](const Stmt& stmt) { return reads(stmt) || counts_use(stmt, ring); });
  Block acquire = {wait_for(channel.full, ring)};
  // The matrix units see what threads have copied only after a fence. A shifter makes its own.
  if (std::ranges::any_of(channel.row_copies, [](const auto& tile) { return tile.second.shift.empty(); }))
    acquire.push_back(effect("fence_async_proxy"));
  block.insert(use, acquire.begin(), acquire.end());

  // One lane releases the slot for its warp, so all lanes' own reads must be over by then.
  const auto by_lanes =
      std::find_if(block.rbegin(), block.rend(), [&](const Stmt& stmt) { return reads(stmt) && !as<Mma>(stmt); });
  if (by_lanes != block.rend() && std::any_of(block.rbegin(), by_lanes, reads))
    block.insert(by_lanes.base(), effect("sync_warp"));

  const auto end = std::ranges::find_if(block, [&](const Stmt& stmt) { return counts_use(stmt, ring); });
  auto place = std::find_if(block.rbegin(), block.rend(), reads).base();
  const Mma* last = place == block.begin() ? nullptr : as<Mma>(*(place - 1));
  if (last != nullptr) {
    // Another product on the same sums does not wait for this one.
    place = std::find_if(place, end,
                         [&](const Stmt& stmt) { return !as<Mma>(stmt) && touches(stmt, last->accumulator->name); });
    if (place == end && may_be_late) return false;
  } else {
    // An arrival can overtake loads that wait behind the matrix units, and the next copy would then land before them.
    place = block.insert(place == block.begin() ? end : place, {effect("fence_async_proxy"), effect("sync_warp")}) + 2;
  }
  block.insert(place, release(tiles, channel, boolean(true), 0));
  return true;
}

/// After the iteration's first product, or after another release, which waits for a younger product anyway.
Block::iterator place_for_late_release(Block& body) {
  const auto released = std::ranges::find_if(
      body, [](const Stmt& stmt) { return as<Call>(stmt) != nullptr && as<Call>(stmt)->call->name == release_marker; });
  if (released != body.end()) return released + 1;
  return std::ranges::find_if(body, [](const Stmt& stmt) { return as<Mma>(stmt) != nullptr; }) + 1;
}

Block consume(const TileLaunch& tiles, const Block& body, const Channel& channel) {
  const Ring& ring = channel.ring;
  const auto is_fill = [&](const Stmt& stmt) { return fills(stmt, ring); };
  Block result = rewrite(body, [&](Stmt stmt) -> Block {
    auto* loop = as<For>(stmt);
    for (Block* inner : blocks_of(stmt)) {
      if (std::ranges::none_of(*inner, is_fill)) continue;
      if (guard_readers(tiles, *inner, channel, loop != nullptr && ring.depth > 1)) continue;
      // Each iteration releases the slot of the one before, so one product stays in flight.
      inner->insert(place_for_late_release(*inner), release(tiles, channel, less(loop->begin, loop->index), -1));
      Stmt last = release(tiles, channel, less(loop->begin, loop->end), -1);
      return {std::move(stmt), std::move(last)};
    }
    return {std::move(stmt)};
  });
  if (std::ranges::any_of(result, is_fill)) guard_readers(tiles, result, channel, false);
  return result;
}

/// Two teams take the block's tiles alternately. Each counts off the other's uses of the channels, and starts on them
/// once the other has had its last, so that one's epilogue hides behind the other's products.
void take_turns(const TileLaunch& tiles, For& loop, const std::vector<Channel>& channels) {
  const auto counts = [&](const Stmt& stmt) {
    return std::ranges::any_of(channels, [&](const Channel& channel) { return counts_use(stmt, channel.ring); });
  };
  const auto uses_a_channel = [&](const Stmt& stmt) {
    return std::ranges::any_of(
        channels, [&](const Channel& channel) { return effects_of(stmt).writes.contains(channel.ring.uses->name); });
  };
  const Expr has_previous = less_equal(loop.step, loop.index);
  const int both_teams = 2 * tiles.team_threads;
  Block& body = loop.body;
  const Block others = substitute(slice(body, counts), {{loop.index->name, loop.index - loop.step}});
  body.insert(std::find_if(body.rbegin(), body.rend(), uses_a_channel).base(),
              only_if(less(loop.index + loop.step, loop.end),
                      {effect("arrive_group", {first_turn_barrier + 1 - tiles.team, both_teams})}));
  body.insert(std::ranges::find_if(body, uses_a_channel),
              only_if(has_previous, {effect("sync_group", {tiles.team + first_turn_barrier, both_teams})}));
  body.insert(body.begin(), only_if(has_previous, others));
  loop.begin = loop.begin + tiles.team * loop.step;
  loop.step = loop.step * 2;
}

}  // namespace

Block split_roles(TileLaunch& tiles, const std::vector<Ring>& rings, const std::string& tile_index) {
  Block setup;
  Block initialise;
  std::vector<Channel> channels;
  for (const Ring& ring : rings) channels.push_back(open_channel(tiles, ring, setup, initialise));
  Block sender = split_sender(tiles, setup, initialise);
  initialise.push_back(effect("barrier_init_fence"));

  const std::vector<Role> roles =
      roles_for(*tiles.target, tiles.launch.block[0], sender.empty() ? producer_for(channels) : Producer::sending);
  Role consumers = roles[0];
  const Expr leads = equal(call("thread_index", Type::i32, {}, {0}), consumers.end);
  Block body;
  for (Role role : std::span(roles).subspan(1)) {
    role.body = body.empty() ? producer_of(tiles, channels, leads) : shifter_of(tiles, channels);
    if (body.empty() && !sender.empty()) {
      if (producer_for(channels) != Producer::bulk) throw Error("only bulk copies may fill tiles beside bulk_add");
      const Expr sends = equal(call("thread_index", Type::i32, {}, {0}), consumers.end + tiles.target->lanes);
      role.body.push_back(only_if(sends, sender));
    }
    body.insert(body.begin(), {std::move(role)});
  }
  consumers.body = tiles.launch.body;
  for (const Channel& channel : channels) consumers.body = consume(tiles, consumers.body, channel);
  for (Stmt& stmt : consumers.body) {
    auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->index->name == tile_index && tiles.launch.teams > 1)
      take_turns(tiles, *loop, channels);
  }

  const Block start = start_after_previous(tiles);
  consumers.body.insert(consumers.body.begin(), start.begin(), start.end());

  append(setup, {only_if(leads, initialise), effect(tiles.launch.cluster > 1 ? "meet_cluster" : "sync_block")});
  body.push_back({std::move(consumers)});
  tiles.launch.block[0] = roles.back().end;
  tiles.launch.body = std::move(body);
  return setup;
}

}  // namespace warploom
