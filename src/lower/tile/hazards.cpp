#include "lower/tile/hazards.h"

#include <algorithm>

#include "ir/digits.h"
#include "ir/linear.h"
#include "ir/primitives.h"

namespace warploom {
namespace {

/// Enough to tell apart every wait that is worth having, and a bound that lets loops reach a fixed point.
constexpr int oldest = 15;

void add_access(const TileLaunch& tiles, const Expr& element, bool writes, Operation& operation) {
  const Buffer& buffer = buffer_of(tiles, element);
  if (buffer.space != Space::shared && buffer.layout.dimensions.empty()) return;
  TileAccess access = {element->name, writes};
  for (const Expr& subscript : element->args) {
    if (subscript->op != Op::umod || !as_integer(subscript->args[1])) continue;
    const Linear use = linear_form(subscript->args[0]);
    if (use.terms.size() != 1 || use.terms[0].factor->op != Op::load) continue;
    access = {element->name, writes, use.terms[0].factor->name, use.constant, subscript->args[1]->integer};
  }
  operation.accesses.push_back(access);
}

void add_accesses(const TileLaunch& tiles, const Expr& expr, bool writes, Operation& operation) {
  if (expr->op == Op::load || expr->op == Op::address) add_access(tiles, expr, writes, operation);
  for (std::size_t at = 0; at < expr->args.size(); ++at) {
    const Expr& arg = expr->args[at];
    add_accesses(tiles, arg, arg->op == Op::address && writes_through(expr->name, at), operation);
  }
}

bool conflict(const TileLaunch& tiles, const TileAccess& a, const TileAccess& b) {
  if (!a.writes && !b.writes) return false;
  if (a.buffer == b.buffer) return a.counter.empty() || a.counter != b.counter || a.later == b.later;
  const Buffer& x = tiles.buffers.at(a.buffer);
  const Buffer& y = tiles.buffers.at(b.buffer);
  return x.space == Space::shared && y.space == Space::shared && x.offset < y.offset + shared_bytes_of(y) &&
         y.offset < x.offset + shared_bytes_of(x);
}

std::int64_t warps_sharing(const TileLaunch& tiles, const std::string& buffer) {
  const std::int64_t warps = sharing_warps(tiles.buffers.at(buffer).layout);
  return warps == 0 ? warps_of(tiles) : warps;
}

/// Whether threads order their accesses to the buffer by plain barriers, and not through a channel.
bool needs_barriers(const TileLaunch& tiles, const std::string& buffer) {
  return tiles.buffers.at(buffer).space == Space::shared && !tiles.produced.contains(buffer) &&
         !tiles.sent.contains(buffer);
}

void wait(const TileLaunch& tiles, std::size_t queue, Needs& needs, InFlight& state) {
  std::erase_if(state.queues.at(queue), [&](const auto& pending) {
    const auto& [access, age] = pending;
    if (!needs.waits.at(queue) || age < *needs.waits.at(queue)) return false;
    if (needs_barriers(tiles, access.buffer)) state.unsynchronised.insert(access);
    if (tiles.buffers.at(access.buffer).space == Space::registers) needs.retired_registers.insert(access.buffer);
    return true;
  });
}

void need_waits(const TileLaunch& tiles, const Operation& operation, std::size_t queue, Needs& needs,
                const InFlight& state) {
  // Products on one accumulator run in order by themselves.
  const bool chained = operation.queue == Queue::products && static_cast<Queue>(queue) == Queue::products;
  for (const TileAccess& access : operation.accesses) {
    for (const auto& [pending, age] : state.queues.at(queue)) {
      if ((chained && pending.writes && access.writes) || !conflict(tiles, access, pending)) continue;
      if (age < 0) internal_error("an access to " + access.buffer + " conflicts with work that was not committed");
      needs.waits.at(queue) = std::min(age, needs.waits.at(queue).value_or(oldest));
    }
  }
}

}  // namespace

Operation operation_of(const TileLaunch& tiles, const Stmt& stmt) {
  Operation operation;
  const Expr* target = nullptr;
  if (const auto* copy = as<Copy>(stmt)) {
    // A channel orders these, and a prefetch touches no tile.
    if (copy->barrier || tiles.produced.contains(copy->target.element->name)) return operation;
    if (copy->engine != Engine::registers)
      operation.queue = copy->engine == Engine::async ? Queue::copies : Queue::stores;
    target = &copy->target.element;
  } else if (const auto* mma = as<Mma>(stmt)) {
    if (atom_named(*tiles.target, mma->atom).reads_shared) operation.queue = Queue::products;
    target = &mma->accumulator;
  } else if (const auto* map = as<Map>(stmt)) {
    target = &map->target.element;
  } else if (const auto* store = as<Store>(stmt)) {
    target = &store->target;
  } else if (const auto* effect = as<Call>(stmt)) {
    if (effect->call->name.starts_with("barrier_")) return operation;
    operation.only_waits = effect->call->name == release_marker;
  }
  for (const Expr* expr : expressions_of(stmt)) add_accesses(tiles, *expr, expr == target, operation);
  return operation;
}

InFlight joined(InFlight a, const InFlight& b) {
  for (std::size_t queue = 0; queue < queue_count; ++queue) {
    for (const auto& [access, age] : b.queues.at(queue)) {
      int& youngest = a.queues.at(queue).try_emplace(access, age).first->second;
      youngest = std::min(youngest, age);
    }
  }
  a.unsynchronised.insert(b.unsynchronised.begin(), b.unsynchronised.end());
  a.unfenced.insert(b.unfenced.begin(), b.unfenced.end());
  return a;
}

void resolve(const TileLaunch& tiles, const Operation& operation, Needs& needs, InFlight& state) {
  for (std::size_t queue = 0; queue < queue_count; ++queue) {
    need_waits(tiles, operation, queue, needs, state);
    wait(tiles, queue, needs, state);
  }
  const auto need_barrier = [&](const std::set<TileAccess>& earlier) {
    bool found = false;
    for (const TileAccess& access : operation.accesses) {
      for (const TileAccess& other : earlier) {
        if (operation.only_waits || !conflict(tiles, access, other)) continue;
        const std::int64_t warps =
            access.buffer == other.buffer ? warps_sharing(tiles, access.buffer) : warps_of(tiles);
        needs.barrier_warps = std::max(needs.barrier_warps, warps);
        found = true;
      }
    }
    return found;
  };
  need_barrier(state.unsynchronised);
  if (operation.queue == Queue::products || operation.queue == Queue::stores) {
    needs.proxy_fence |= need_barrier(state.unfenced);
  }
  const auto is_covered = [&](const TileAccess& access) {
    return warps_sharing(tiles, access.buffer) <= needs.barrier_warps;
  };
  if (needs.proxy_fence) std::erase_if(state.unfenced, is_covered);
  std::erase_if(state.unsynchronised, is_covered);
}

void start(const TileLaunch& tiles, const Operation& operation, InFlight& state) {
  if (operation.only_waits) return;
  for (const TileAccess& access : operation.accesses) {
    if (operation.queue) state.queues.at(static_cast<std::size_t>(*operation.queue))[access] = -1;
    if (!needs_barriers(tiles, access.buffer)) continue;
    if (!operation.queue) state.unsynchronised.insert(access);
    if (access.writes) state.unfenced.insert(access);
  }
  // Copies are committed by a statement of their own, since several make one group.
  if (operation.queue && operation.queue != Queue::copies) commit(*operation.queue, state);
}

void commit(Queue queue, InFlight& state) {
  for (auto& [access, age] : state.queues.at(static_cast<std::size_t>(queue))) age = std::min(age + 1, oldest);
}

void advance(const std::string& counter, InFlight& state) {
  const auto moved = [&](TileAccess access) {
    if (access.counter == counter) access.later = (access.later + access.depth - 1) % access.depth;
    return access;
  };
  InFlight next;
  for (std::size_t queue = 0; queue < queue_count; ++queue) {
    for (const auto& [access, age] : state.queues.at(queue)) next.queues.at(queue)[moved(access)] = age;
  }
  for (const TileAccess& access : state.unsynchronised) next.unsynchronised.insert(moved(access));
  for (const TileAccess& access : state.unfenced) next.unfenced.insert(moved(access));
  state = std::move(next);
}

}  // namespace warploom
