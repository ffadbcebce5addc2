#include <algorithm>

#include "ir/digits.h"
#include "lower/tile/rings.h"

namespace warploom {
namespace {

/// A ring with two barriers a slot: `full` counts the bytes that have landed, `empty` the warps that are done with
/// them.
struct Channel {
  Ring ring;
  std::string full;
  std::string empty;
};

Expr barrier_at(const std::string& barriers, const Expr& slot) { return address(barriers, Type::i64, {slot}); }

Expr phase_of(const Ring& ring) { return umod(udiv(ring.uses, ring.depth), 2); }

/// The statements that `keep` accepts, with the control and the lets around them.
Block slice(const Block& block, const std::function<bool(const Stmt&)>& keep) {
  return rewrite(block, [&](Stmt stmt) {
    const auto has_work = [](const Block* inner) {
      return std::ranges::any_of(*inner, [](const Stmt& kept) { return as<Let>(kept) == nullptr; });
    };
    const bool stays = as<Let>(stmt) != nullptr || keep(stmt) || std::ranges::any_of(blocks_of(stmt), has_work);
    return stays ? Block{std::move(stmt)} : Block();
  });
}

Block acquire_and_fill(const TileLaunch& tiles, Stmt fill, const Channel& channel) {
  const Ring& ring = channel.ring;
  Copy& copy = *as<Copy>(fill);
  copy.barrier = barrier_at(channel.full, slot_of(ring));
  if (copy.target.element->name != ring.tiles[0]) return {fill};
  std::int64_t bytes = 0;
  for (const std::string& name : ring.tiles) {
    const Buffer& tile = tiles.buffers.at(name);
    bytes += *as_integer(tile.shape[1] * tile.shape[2]) * bytes_of(tile.type);
  }
  return {effect("barrier_wait", {barrier_at(channel.empty, slot_of(ring)), binary(Op::bit_xor, phase_of(ring), 1)}),
          effect("barrier_expect", {copy.barrier, bytes}), fill};
}

Block producer_of(const TileLaunch& tiles, const std::vector<Channel>& channels) {
  const Block copies = slice(tiles.launch.body, [&](const Stmt& stmt) {
    return std::ranges::any_of(
        channels, [&](const Channel& channel) { return fills(stmt, channel.ring) || counts_use(stmt, channel.ring); });
  });
  return rewrite(copies, [&](Stmt stmt) {
    for (const Channel& channel : channels) {
      if (fills(stmt, channel.ring)) return acquire_and_fill(tiles, std::move(stmt), channel);
    }
    return Block{std::move(stmt)};
  });
}

Stmt release(const TileLaunch& tiles, const Channel& channel, const Expr& condition, std::int64_t later) {
  const Expr slot = slot_of(channel.ring, later);
  std::vector<Expr> args = {condition, barrier_at(channel.empty, slot)};
  for (const std::string& name : channel.ring.tiles)
    args.push_back(address(name, tiles.buffers.at(name).type, {slot, 0, 0}));
  return effect(release_marker, args, {channel.ring.multicast});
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
  block.insert(use, effect("barrier_wait", {barrier_at(channel.full, slot_of(ring)), phase_of(ring)}));

  // One lane releases the slot for its warp, so all lanes' own reads must be over by then.
  const auto by_lanes =
      std::find_if(block.rbegin(), block.rend(), [&](const Stmt& stmt) { return reads(stmt) && !as<Mma>(stmt); });
  if (by_lanes != block.rend() && std::any_of(block.rbegin(), by_lanes, reads))
    block.insert(by_lanes.base(), effect("sync_warp"));

  const auto end = std::ranges::find_if(block, [&](const Stmt& stmt) { return counts_use(stmt, ring); });
  auto place = std::find_if(block.rbegin(), block.rend(), reads).base();
  const Mma* last = place == block.begin() ? nullptr : as<Mma>(*(place - 1));
  if (last != nullptr) {
    place = std::find_if(place, end, [&](const Stmt& stmt) { return touches(stmt, last->accumulator->name); });
    if (place == end && may_be_late) return false;
  } else {
    place = block.insert(place == block.begin() ? end : place, effect("sync_warp")) + 1;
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

/// One producing warp is enough. But registers move only between whole groups of four warps, and several consuming
/// groups need the producer's.
std::pair<Role, Role> roles_of(const TileLaunch& tiles) {
  const Target& target = *tiles.target;
  const int consumers = tiles.launch.block[0];
  const int group = 4 * target.lanes;
  if (consumers <= group) return {{0, consumers}, {consumers, consumers + target.lanes}};
  const int threads = consumers + group;
  const int kept = consumers > 2 * group ? 32 : 40;
  const int pool = target.register_file / threads / 8 * 8 * threads;
  return {{0, consumers, (pool - kept * group) / consumers / 8 * 8}, {consumers, threads, kept}};
}

}  // namespace

Block split_roles(TileLaunch& tiles, const std::vector<Ring>& rings, const std::string& tile_index) {
  Block setup;
  Block initialise;
  std::vector<Channel> channels;
  for (const Ring& ring : rings) {
    Buffer full = {.name = "full", .type = Type::i64, .shape = {ring.depth}, .space = Space::shared};
    Buffer empty = full;
    empty.name = "empty";
    append(setup, {declare(tiles, full), declare(tiles, empty)});
    append(initialise, unrolled(tiles, "stage", ring.depth, [&](const Expr& slot) -> Block {
             return {effect("barrier_init", {barrier_at(full.name, slot), 1}),
                     effect("barrier_init", {barrier_at(empty.name, slot), warps_of(tiles) * ring.multicast})};
           }));
    channels.push_back({ring, full.name, empty.name});
    tiles.produced.insert(ring.tiles.begin(), ring.tiles.end());
  }
  initialise.push_back(effect("barrier_init_fence"));

  auto [consumers, producer] = roles_of(tiles);
  const Expr leads = equal(call("thread_index", Type::i32, {}, {0}), producer.begin);
  producer.body = {{Note{"The producer: one thread keeps the shared tiles filled."}},
                   only_if(leads, producer_of(tiles, channels))};
  consumers.body = tiles.launch.body;
  for (const Channel& channel : channels) consumers.body = consume(tiles, consumers.body, channel);
  for (Stmt& stmt : consumers.body) {
    auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->index->name == tile_index && tiles.launch.teams > 1)
      take_turns(tiles, *loop, channels);
  }

  const bool clustered = tiles.launch.cluster > 1;
  append(setup, {only_if(leads, initialise), effect(clustered ? "meet_cluster" : "sync_block")});
  tiles.launch.block[0] = producer.end;
  tiles.launch.body = {{producer}, {consumers}};
  if (clustered) {
    append(tiles.launch.body,
           {{Note{"A block must outlive the other blocks' arrivals on its barriers."}}, effect("meet_cluster")});
  }
  return setup;
}

}  // namespace warploom
