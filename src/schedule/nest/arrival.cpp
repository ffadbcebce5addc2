#include "schedule/nest/arrival.h"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/nest/folding.h"
#include "schedule/nest/reductions.h"
#include "schedule/nest/teams.h"

namespace warploom {
namespace {

/// Which of the places that meet in a grid reduction this thread is at, by the loops around it.
struct Meeting {
  std::vector<Expr> subscripts;  ///< One for each loop.
  std::vector<Expr> shape;
  std::vector<Expr> counter;  ///< The same for a block as a whole.
  std::vector<Expr> counters;
  std::vector<Level> free;  ///< The block's levels that no loop around binds.
};

class GridFinisher {
 public:
  explicit GridFinisher(Draft& draft) : draft_(draft), geometry_(draft.geometry()) {}

  /// `earlier` is what the point has done before the block.
  Block finish(Block block, std::map<std::string, Buffer> registers, Effects earlier) {
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      if (const auto* decl = as<Decl>(*stmt)) registers[decl->buffer.name] = decl->buffer;
      auto* loop = as<For>(*stmt);
      const Effects before = earlier;
      Effects own = effects_of(*stmt);
      earlier.reads.merge(own.reads);
      earlier.writes.merge(own.writes);
      if (loop != nullptr && is_grid(loop->level) && loop->kind == LoopKind::reduction) {
        loop->kind = LoopKind::map;
        const Block rest = finish({stmt + 1, block.end()}, registers, earlier);
        const std::vector<Partial> partials = partials_of(*loop, registers);
        const Block arrival = partials.empty() && (rest.empty() || !must_follow(rest, earlier))
                                  ? guarded(equal(geometry_.id(loop->level), 0), rest)
                                  : arrive(loop->level, partials, rest, stmt->span);
        block.erase(stmt + 1, block.end());
        append(block, arrival);
        break;
      }
      if (loop != nullptr) enclosing_.push_back(loop);
      for (Block* inner : blocks_of(*stmt)) *inner = finish(std::move(*inner), registers, before);
      if (loop != nullptr) enclosing_.pop_back();
    }
    return block;
  }

 private:
  /// Whether it has to wait until the other blocks have done `earlier`.
  [[nodiscard]] bool must_follow(const Block& rest, Effects earlier) const {
    for (std::set<std::string>* names : {&earlier.reads, &earlier.writes})
      std::erase_if(*names, [&](const std::string& name) { return !draft_.facts.buffers.contains(name); });
    return draft_.schedule.form != Form::points || conflict(effects_of(rest), earlier);
  }

  Meeting meeting(const SourceSpan& span) const {
    Meeting result = {.counter = {0}, .counters = {1}};
    std::set<Level> bound;
    std::vector<const For*> outer;
    for (const For* loop : enclosing_) {
      const Expr trips = upper_bound(trip_count(*loop, draft_.facts.ranges), outer, draft_.facts.ranges);
      if (!trips || !draft_.is_for_host(trips)) {
        throw Error(span, fmt::format("a reduction across the grid needs a bound on the loop over '{}' around it",
                                      loop->index->name));
      }
      const Expr trip = binary(Op::floor_div, loop->index - loop->begin, loop->step);
      const Expr together = loop->level > Level::grid_z ? geometry_.count(loop->level) : 1;
      result.subscripts.push_back(trip);
      result.shape.push_back(trips);
      result.counter.push_back(udiv(trip, together));
      result.counters.push_back(maximum(ceil_div(trips, together), 1));
      bound.insert(loop->level);
      outer.push_back(loop);
    }
    for (Level level : {Level::block_x, Level::block_y, Level::block_z}) {
      if (bound.contains(level)) continue;
      if (level == Level::block_x && bound.contains(Level::warp) != bound.contains(Level::lane)) {
        level = bound.contains(Level::warp) ? Level::lane : Level::warp;
      } else if (level == Level::block_x && bound.contains(Level::warp)) {
        continue;
      }
      if (as_integer(geometry_.count(level)) != 1) result.free.push_back(level);
    }
    return result;
  }

  Block arrive(Level level, const std::vector<Partial>& partials, const Block& rest, const SourceSpan& span) {
    const Meeting at = meeting(span);
    const Expr blocks = geometry_.launched(level);
    const Expr other = draft_.fresh("other");
    Block publish;
    Block last;
    Block combine;
    for (const auto& [buffer, op] : partials) {
      const bool atomic =
          draft_.schedule.reduce == Mechanism::atomics && may_use_atomics(op, buffer.type, draft_.schedule);
      const std::string name = draft_.names.fresh(buffer.name + "s");
      const auto joined = [](std::vector<Expr> list, const std::vector<Expr>& middle, const std::vector<Expr>& end) {
        list.insert(list.end(), middle.begin(), middle.end());
        list.insert(list.end(), end.begin(), end.end());
        return list;
      };
      const auto slot = [&](const Expr& block, const Expr& element) {
        return load(name, element->type, joined({atomic ? 0 : block}, at.subscripts, element->args));
      };
      const std::vector<Expr> shape = joined({atomic ? 1 : blocks}, at.shape, buffer.shape);
      draft_.host.push_back(declare(name, buffer.type, shape, Space::global));
      if (atomic) draft_.host.push_back(fill(name, shape, identity_of(op, buffer.type)));
      const Op how = op;
      append(publish, for_each_element(buffer, draft_.names, [&](const Expr& element) {
               const Expr own = slot(geometry_.id(level), element);
               return Block{atomic ? atomic_update(how, own, element) : assign(own, element)};
             }));
      append(last, for_each_element(buffer, draft_.names, [&](const Expr& element) {
               return Block{assign(element, atomic ? slot(0, element) : identity_of(how, element->type))};
             }));
      if (atomic) continue;
      append(combine, for_each_element(buffer, draft_.names, [&](const Expr& element) {
               return Block{assign(element, slot(other, element), how)};
             }));
    }
    for (const Level free : at.free) publish = {across(free, draft_.fresh("first"), 1, publish, LoopKind::sequential)};
    if (!combine.empty()) {
      const auto share = [&](const Expr& member, const Expr& members) {
        return Block{{loop_over(other, member, blocks, members, combine)}};
      };
      append(last, at.free.empty() ? share(0, 1)
                                   : Block{over_team(at.free[0], LoopKind::reduction, draft_, [&](const Expr& member) {
                                       return share(member, geometry_.count(at.free[0]));
                                     })});
    }
    append(last, rest);
    const std::string counters = draft_.names.fresh("arrived");
    draft_.host.push_back(declare(counters, Type::i32, at.counters, Space::counters));
    publish.push_back({Arrival{address(counters, Type::i32, at.counter), blocks, last}});
    return publish;
  }

  /// A launch that sets every element of a dense buffer.
  Stmt fill(const std::string& buffer, const std::vector<Expr>& shape, const Expr& value) {
    const Expr index = draft_.fresh("i");
    Expr count = constant(Type::i64, 1);
    for (const Expr& extent : shape) count = count * extent;
    std::vector<Expr> subscripts(shape.size(), 0);
    subscripts.back() = index;
    return {
        Launch{.name = draft_.names.fresh(draft_.launch.name + "_start"),
               .block = {draft_.target().max_block_threads, 1, 1},
               .body = {across(Level::block_x, index, count, {assign(load(buffer, value->type, subscripts), value)})}}};
  }

  Draft& draft_;
  Geometry geometry_;
  std::vector<const For*> enclosing_;
};

}  // namespace

std::optional<Block> ready_to_split(const Block& folded, const Facts& facts) {
  const auto holds_shared_loop = [](const Stmt& stmt) { return any_loop({stmt}, is_shared_loop); };
  const auto loop = std::ranges::find_if(folded, holds_shared_loop);
  if (std::ranges::count_if(folded, holds_shared_loop) != 1 || as<For>(*loop) == nullptr) return std::nullopt;
  if (!is_shared_loop(*as<For>(*loop))) return std::nullopt;
  const auto in_memory = [&](const std::string& name) { return facts.buffers.contains(name); };
  Block early = {*loop};
  Block late(loop + 1, folded.end());
  for (auto stmt = std::make_reverse_iterator(loop); stmt != folded.rend(); ++stmt) {
    const Effects own = effects_of(*stmt);
    const Effects passed = effects_of(early);
    const bool moves = std::ranges::any_of(own.writes, in_memory) && any_loop({*stmt}, is_guard);
    if (moves && conflict(own, passed)) return std::nullopt;
    std::set<std::string> read_from_memory = own.reads;
    std::erase_if(read_from_memory, [&](const std::string& name) { return !in_memory(name); });
    if (meet(read_from_memory, passed.writes)) return std::nullopt;
    Block& side = moves ? late : early;
    side.insert(side.begin(), *stmt);
  }
  append(early, std::move(late));
  return early;
}

void finish_across_grid(Draft& draft) {
  if (draft.launch.cluster == 1) draft.launch.body = GridFinisher(draft).finish(draft.launch.body, {}, {});
}

}  // namespace warploom
