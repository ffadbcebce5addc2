#include "lower/tile/channels.h"

#include <algorithm>

#include "analysis/terms.h"

namespace warploom {
namespace {

Expr phase_of(const Ring& ring) { return umod(udiv(ring.uses, ring.depth), 2); }

Stmt wait_until_empty(const Channel& channel) {
  const Expr parity = binary(Op::bit_xor, phase_of(channel.ring), 1);
  return effect("barrier_wait", {barrier_at(channel.empty, slot_of(channel.ring)), parity});
}

/// A dependent launch waits as late as it can, so that the way to its first copy overlaps the kernel before.
Block acquire_and_fill(Stmt fill, const Channel& channel, const Expr& leads, bool is_dependent) {
  const Ring& ring = channel.ring;
  Copy& copy = *as<Copy>(fill);
  const std::string tile = copy.target.element->name;
  copy.barrier = barrier_at(channel.full, slot_of(ring));
  Block block;
  if (tile == ring.tiles.front()) {
    block.push_back(wait_until_empty(channel));
    if (channel.bulk_bytes > 0)
      block.push_back(only_if(leads, {effect("barrier_expect", {copy.barrier, channel.bulk_bytes})}));
    if (is_dependent) block.push_back(only_if(equal(ring.uses, 0), {effect("wait_for_previous_kernel")}));
  }
  append(block, copy.engine == Engine::bulk ? Block{only_if(leads, {fill})} : channel.row_copies.at(tile).fetch);
  if (tile == ring.tiles.back() && !channel.row_copies.empty()) {
    const std::string& barriers = channel.landed.empty() ? channel.full : channel.landed;
    block.push_back(effect("barrier_arrive_after_copies", {barrier_at(barriers, slot_of(ring))}));
  }
  return block;
}

Block shift_slot(const TileLaunch& tiles, const Channel& channel) {
  Block block = {wait_for(channel.landed, channel.ring)};
  for (const auto& [tile, copy] : channel.row_copies) append(block, copy.shift);
  const Stmt arrive = effect("barrier_arrive", {barrier_at(channel.full, slot_of(channel.ring))});
  append(block, {effect("fence_async_proxy"), effect("sync_warp"), only_if(equal(tiles.lane, 0), {arrive})});
  return block;
}

/// The loop's first trips, with only the loads that ask to be prefetched. Without a barrier, that is all that they do.
Block prefetch_for(const For& loop, const Ring& ring, const Expr& leads) {
  For first = {loop.index, loop.begin, {}, loop.step};
  int trips = 0;
  for (const Stmt& stmt : loop.body) {
    if (as<Let>(stmt) != nullptr) first.body.push_back(stmt);
    if (!fills(stmt, ring)) continue;
    Copy copy = *as<Copy>(stmt);
    if (copy.engine != Engine::bulk || copy.prefetch == 0) continue;
    trips = std::max(trips, copy.prefetch);
    copy.barrier = {};
    first.body.push_back({std::move(copy)});
  }
  if (trips == 0) return {};
  first.end = minimum(loop.end, loop.begin + loop.step * trips);
  return {{Note{"Keep memory busy while the kernel before ends."}},
          only_if(both(leads ? leads : boolean(true), equal(ring.uses, 0)), {{std::move(first)}})};
}

/// Reads the numbers of the rows that are the same in each trip of the loop, and adds their tiles to `done`.
Block steady_lookups(const For& loop, const Channel& channel, std::set<std::string>& done) {
  Block block;
  for (const Stmt& stmt : loop.body) {
    const auto rows = fills(stmt, channel.ring) ? channel.row_copies.find(as<Copy>(stmt)->target.element->name)
                                                : channel.row_copies.end();
    if (rows == channel.row_copies.end()) continue;
    const std::set<std::string> moving = definitions_in(Stmt{loop});
    if (any_node(rows->second.lookups, [&](const Expr& node) { return moving.contains(node->name); })) continue;
    append(block, rows->second.lookups);
    done.insert(rows->first);
  }
  return block;
}

/// Waits for the last release of each slot. Nothing from the cluster's other blocks is on its way after that.
Block drain(TileLaunch& tiles, const Channel& channel) {
  if (channel.ring.releasers == 1) return {};
  Block block = {{Note{"A block must outlive the other blocks' arrivals on its barriers."}}};
  append(block, unrolled(tiles, "stage", channel.ring.depth,
                         [&](const Expr&) { return Block{wait_until_empty(channel), count_use(channel.ring)}; }));
  return block;
}

/// Whether a let, a bound, a condition or a subscript reads an array.
bool steers_by_data(const TileLaunch& tiles, const Block& block) {
  const auto reads_an_array = [&](const Expr& node) {
    return node->op == Op::load && !tiles.scope.locals.contains(node->name);
  };
  bool found = false;
  visit(block, [&](const Stmt& stmt) {
    if (const auto* copy = as<Copy>(stmt)) found |= std::ranges::any_of(copy->source.element->args, has_load);
    if (as<Let>(stmt) == nullptr && blocks_of(stmt).empty()) return;
    for (const Expr* expr : expressions_of(stmt)) found |= *expr && contains(*expr, reads_an_array);
  });
  return found;
}

/// The channels' fills, with the launch's control around them.
Block fills_of(const TileLaunch& tiles, const std::vector<Channel>& channels) {
  Block copies = slice(tiles.launch.body, [&](const Stmt& stmt) {
    return std::ranges::any_of(
        channels, [&](const Channel& channel) { return fills(stmt, channel.ring) || counts_use(stmt, channel.ring); });
  });
  if (tiles.launch.dependent && steers_by_data(tiles, copies))
    copies.insert(copies.begin(), effect("wait_for_previous_kernel"));
  return copies;
}

/// `replace` turns each fill into a role's own work, and `precede` gives what goes before a loop.
Block around_fills(Block block, const std::vector<Channel>& channels,
                   const std::function<Block(Stmt, const Channel&)>& replace,
                   const std::function<Block(const For&, const Channel&)>& precede = nullptr) {
  Block result;
  for (Stmt& stmt : block) {
    const auto filled =
        std::ranges::find_if(channels, [&](const Channel& channel) { return fills(stmt, channel.ring); });
    if (filled != channels.end()) {
      append(result, replace(std::move(stmt), *filled));
      continue;
    }
    for (const Channel& channel : channels) {
      if (precede && as<For>(stmt) != nullptr) append(result, precede(*as<For>(stmt), channel));
    }
    for (Block* inner : blocks_of(stmt)) *inner = around_fills(std::move(*inner), channels, replace, precede);
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Channel open_channel(TileLaunch& tiles, const Ring& ring, Block& setup, Block& initialise) {
  Channel channel = {ring};
  bool shifts = false;
  tiles.produced.insert(ring.tiles.begin(), ring.tiles.end());
  std::set<std::string> seen;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    if (!fills(stmt, ring)) return;
    const Copy& copy = *as<Copy>(stmt);
    const Buffer& tile = buffer_of(tiles, copy.target.element);
    const bool is_first = seen.insert(tile.name).second;
    if (!is_first && copy.engine != Engine::bulk)
      throw Error("only bulk copies may fill " + tile.name + " from several places");
    if (!is_first) return;
    shifts |= copy.engine == Engine::realigned;
    if (copy.engine == Engine::bulk) {
      channel.bulk_bytes += *as_integer(tile.shape[1] * tile.shape[2]) * bytes_of(tile.type);
    } else {
      append(setup, (channel.row_copies[tile.name] = copy_rows(tiles, copy)).declarations);
    }
  });

  std::map<std::string, int> counts;
  const auto barriers = [&](const char* stem, int count) {
    Buffer buffer = {.name = stem, .type = Type::i64, .shape = {ring.depth}, .space = Space::shared};
    setup.push_back(declare(tiles, buffer));
    counts[buffer.name] = count;
    return buffer.name;
  };
  const int copiers = channel.row_copies.empty() ? 0 : copying_warps * tiles.target->lanes;
  channel.full = barriers("full", (channel.bulk_bytes > 0 ? 1 : 0) + (shifts ? copying_warps : copiers));
  channel.empty = barriers("empty", warps_of(tiles) * ring.releasers);
  if (shifts) channel.landed = barriers("landed", copiers);
  append(initialise, unrolled(tiles, "stage", ring.depth, [&](const Expr& slot) {
           Block block;
           for (const auto& [name, count] : counts)
             block.push_back(effect("barrier_init", {barrier_at(name, slot), count}));
           return block;
         }));
  return channel;
}

Expr barrier_at(const std::string& barriers, const Expr& slot) { return address(barriers, Type::i64, {slot}); }

Stmt wait_for(const std::string& barriers, const Ring& ring) {
  return effect("barrier_wait", {barrier_at(barriers, slot_of(ring)), phase_of(ring)});
}

Block slice(const Block& block, const std::function<bool(const Stmt&)>& keep) {
  std::set<std::string> scalars;
  visit(block, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.shape.empty())
      scalars.insert(decl->buffer.name);
  });
  // Scalars that steer what is kept stay too, with all that they depend on.
  for (std::set<std::string> needed;;) {
    const auto is_needed = [&](const Stmt& stmt) {
      return (as<Decl>(stmt) != nullptr && needed.contains(as<Decl>(stmt)->buffer.name)) ||
             (as<Store>(stmt) != nullptr && needed.contains(as<Store>(stmt)->target->name));
    };
    Block sliced = rewrite(block, [&](Stmt stmt) {
      const auto has_work = [](const Block* inner) {
        return std::ranges::any_of(*inner, [](const Stmt& kept) { return as<Let>(kept) == nullptr; });
      };
      const bool stays =
          as<Let>(stmt) != nullptr || keep(stmt) || is_needed(stmt) || std::ranges::any_of(blocks_of(stmt), has_work);
      return stays ? Block{std::move(stmt)} : Block();
    });
    const std::size_t known = needed.size();
    std::ranges::set_intersection(effects_of(sliced).reads, scalars, std::inserter(needed, needed.end()));
    if (needed.size() == known) return sliced;
  }
}

Block producer_of(TileLaunch& tiles, const std::vector<Channel>& channels, const Expr& leads) {
  const bool is_alone = producer_for(channels) == Producer::bulk;
  const Expr issues = is_alone ? Expr() : leads;
  const bool is_dependent = tiles.launch.dependent;
  std::set<std::string> looked_up;
  const auto fill = [&](Stmt copy, const Channel& channel) {
    const auto rows = channel.row_copies.find(as<Copy>(copy)->target.element->name);
    Block block = rows == channel.row_copies.end() || looked_up.contains(rows->first) ? Block() : rows->second.lookups;
    append(block, acquire_and_fill(std::move(copy), channel, issues, is_dependent));
    return block;
  };
  const auto precede = [&](const For& loop, const Channel& channel) {
    Block ahead = steady_lookups(loop, channel, looked_up);
    append(ahead, is_dependent ? prefetch_for(loop, channel.ring, issues) : Block());
    return ahead;
  };
  Block block = around_fills(fills_of(tiles, channels), channels, fill, precede);
  for (const Channel& channel : channels) append(block, drain(tiles, channel));
  if (is_alone) return {{Note{"The producer: one thread keeps the shared tiles filled."}}, only_if(leads, block)};
  block.insert(block.begin(), {Note{"The producer: a group of warps keeps the shared tiles filled."}});
  append(block, {effect("copy_async_commit"), effect("copy_async_wait", {}, {0})});
  return block;
}

Block shifter_of(const TileLaunch& tiles, const std::vector<Channel>& channels) {
  Block block = around_fills(fills_of(tiles, channels), channels, [&](const Stmt& fill, const Channel& channel) {
    const bool is_last = as<Copy>(fill)->target.element->name == channel.ring.tiles.back();
    return is_last && !channel.landed.empty() ? shift_slot(tiles, channel) : Block();
  });
  block.insert(block.begin(), {Note{"These warps shift each misaligned row to where it belongs."}});
  return block;
}

Producer producer_for(const std::vector<Channel>& channels) {
  Producer producer = Producer::bulk;
  for (const Channel& channel : channels) {
    if (!channel.landed.empty()) return Producer::shifting;
    if (!channel.row_copies.empty()) producer = Producer::copying;
  }
  return producer;
}

}  // namespace warploom
