#include "lower/tile/sender.h"

#include <algorithm>

#include "lower/tile/channels.h"

namespace warploom {
namespace {

/// A shared tile on its way out: `filled` counts the warps that have written it, and `emptied` says that it was read.
struct SentTile {
  Expr filled;  ///< Of the slot at hand.
  Expr emptied;
  Expr sends;  ///< A load of each thread's count of them.
  Expr phase;
};

bool is_add(const Stmt& stmt) { return as<Copy>(stmt) != nullptr && as<Copy>(stmt)->engine == Engine::bulk_add; }

bool is_call_of(const Stmt& stmt, const char* name) {
  return as<Call>(stmt) != nullptr && as<Call>(stmt)->call->name == name;
}

bool is_senders(const Stmt& stmt) {
  return is_add(stmt) || is_call_of(stmt, "await_progress") || is_call_of(stmt, "publish_progress") ||
         is_call_of(stmt, "end_progress");
}

Expr declare_counter(TileLaunch& tiles, const char* stem, Block& block) {
  Buffer counter = {.name = stem, .type = Type::i32, .space = Space::registers};
  block.push_back(declare(tiles, counter));
  Expr element = load(counter.name, counter.type);
  block.push_back({Store{element, 0}});
  return element;
}

SentTile open_sent_tile(TileLaunch& tiles, const Buffer& tile, Block& setup, Block& initialise) {
  const std::int64_t slots = tile.shape.size() > 2 ? tile.shape[0]->integer : 1;
  const Expr sends = declare_counter(tiles, "sends", setup);
  const auto barrier = [&](const char* stem, int count) {
    Buffer buffer = {.name = stem, .type = Type::i64, .shape = {slots}, .space = Space::shared};
    setup.push_back(declare(tiles, buffer));
    for (int slot = 0; slot < slots; ++slot)
      initialise.push_back(effect("barrier_init", {barrier_at(buffer.name, slot), count}));
    return barrier_at(buffer.name, umod(sends, slots));
  };
  return {barrier("filled", warps_of(tiles)), barrier("emptied", 1), sends, umod(udiv(sends, slots), 2)};
}

}  // namespace

Block split_sender(TileLaunch& tiles, Block& setup, Block& initialise) {
  std::map<std::string, SentTile> outlets;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const std::string tile = is_add(stmt) ? as<Copy>(stmt)->source.element->name : "";
    if (!tile.empty() && tiles.sent.insert(tile).second)
      outlets[tile] = open_sent_tile(tiles, Buffer(tiles.buffers.at(tile)), setup, initialise);
  });
  if (outlets.empty()) return {};
  if (tiles.launch.teams > 1) throw Error("a copy that adds cannot be made by teams that take turns");

  Block sender = {{Note{"The sender: one thread adds finished tiles to global memory."}}};
  if (tiles.launch.dependent) sender.push_back(effect("wait_for_previous_kernel"));
  const Expr seen = declare_counter(tiles, "progress_seen", sender);
  append(sender, rewrite(slice(tiles.launch.body, is_senders), [&](Stmt stmt) -> Block {
           if (is_call_of(stmt, "await_progress")) {
             const std::vector<Expr>& args = as<Call>(stmt)->call->args;
             return {only_if(less(seen, args[2]), {{Store{seen, call("await_progress", Type::i32, args)}}})};
           }
           if (!is_add(stmt)) return {std::move(stmt)};
           Expr& source = as<Copy>(stmt)->source.element;
           const SentTile& outlet = outlets.at(source->name);
           // Only the consumers count a ring's uses.
           std::vector<Expr> subscripts = source->args;
           if (subscripts.size() > 2) subscripts[0] = outlet.filled->args[0];
           source = with_args(source, std::move(subscripts));
           return {effect("barrier_wait", {outlet.filled, outlet.phase}),
                   std::move(stmt),
                   effect("bulk_commit"),
                   effect("bulk_wait_read", {}, {0}),
                   effect("barrier_arrive", {outlet.emptied}),
                   {Store{outlet.sends, 1, Op::add}}};
         }));
  tiles.launch.body = rewrite(tiles.launch.body, [&](Stmt stmt) -> Block {
    const auto* copy = as<Copy>(stmt);
    if (is_senders(stmt)) return {};
    if (copy == nullptr || !outlets.contains(copy->target.element->name)) return {std::move(stmt)};
    const SentTile& outlet = outlets.at(copy->target.element->name);
    return {effect("barrier_wait", {outlet.emptied, binary(Op::bit_xor, outlet.phase, 1)}),
            std::move(stmt),
            effect("fence_async_proxy"),
            effect("sync_warp"),
            only_if(equal(tiles.lane, 0), {effect("barrier_arrive", {outlet.filled})}),
            {Store{outlet.sends, 1, Op::add}}};
  });
  return sender;
}

Block share_ticket(TileLaunch& tiles) {
  Block& body = tiles.launch.body;
  const auto takes = std::ranges::find_if(body, [](const Stmt& stmt) {
    return as<Let>(stmt) != nullptr && as<Let>(stmt)->value->op == Op::call &&
           as<Let>(stmt)->value->name == "take_ticket";
  });
  if (takes == body.end()) return {};
  const Let ticket = *as<Let>(*takes);
  body.erase(takes);
  Buffer slot = {.name = "block_ticket", .type = Type::i32, .shape = {1}, .space = Space::shared};
  const Stmt declaration = declare(tiles, slot);
  const Expr element = load(slot.name, slot.type, {0});
  Block take = {{Store{element, ticket.value}}};
  if (tiles.launch.dependent) take.insert(take.begin(), effect("wait_for_previous_kernel"));
  return {declaration,
          only_if(equal(call("thread_index", Type::i32, {}, {0}), 0), std::move(take)),
          effect("sync_block"),
          {Let{ticket.name, call("warp_uniform", Type::i32, {element})}}};
}

}  // namespace warploom
