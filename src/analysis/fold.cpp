#include "analysis/fold.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/loop_forms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// A set of levels. `block.x` is the warps and the lanes together.
using Levels = unsigned;

constexpr Levels bit(Level level) { return 1U << static_cast<unsigned>(level); }
constexpr Levels grid_levels = bit(Level::grid_x) | bit(Level::grid_y) | bit(Level::grid_z);

Levels levels_of(Level level) {
  if (level == Level::none) return 0;
  return level == Level::block_x ? bit(Level::warp) | bit(Level::lane) : bit(level);
}

std::vector<Level> listed(Levels levels) {
  std::vector<Level> list;
  for (const Level level : {Level::grid_z, Level::grid_y, Level::grid_x, Level::block_z, Level::block_y, Level::block_x,
                            Level::warp, Level::lane}) {
    if ((levels & levels_of(level)) != levels_of(level)) continue;
    list.push_back(level);
    levels &= ~levels_of(level);
  }
  return list;
}

/// One access in the text of a nest.
struct Touch {
  Access access;
  const Stmt* stmt = nullptr;
  std::vector<const For*> loops;  ///< Around it, within the statement that was searched.
  bool is_private = false;
  bool in_write = false;  ///< Its statement writes to memory.

  const std::string& buffer() const { return access.element->name; }
  Levels bound() const {
    Levels levels = 0;
    for (const For* loop : loops) levels |= levels_of(loop->level);
    return levels;
  }
  bool is_inside(const For& loop) const { return std::ranges::find(loops, &loop) != loops.end(); }
};
using Touches = std::vector<Touch>;
using Private = std::set<std::string>;

void note_declaration(const Stmt& stmt, Private& names) {
  const auto* decl = as<Decl>(stmt);
  if (decl != nullptr && decl->buffer.space == Space::registers) names.insert(decl->buffer.name);
}

/// Those of the statement itself, not of the blocks inside it.
Touches own_touches(const Stmt& stmt, const Private& private_names) {
  Touches touches;
  const auto* store = as<Store>(stmt);
  const auto add = [&](const Expr& element, bool writes) {
    const Access access = {.element = load(element->name, element->type, element->args),
                           .writes = writes,
                           .combine = writes && store != nullptr ? store->combine : std::nullopt,
                           .span = stmt.span};
    touches.push_back({access, &stmt, {}, private_names.contains(element->name)});
  };
  for (const Expr* expr : expressions_of(stmt)) {
    visit(*expr, [&](const Expr& node) {
      if (node->op == Op::load) add(node, store != nullptr && &node == &store->target);
      if (node->op == Op::call && node->name.starts_with("atomic_")) add(node->args[0], true);
    });
  }
  const bool in_write = std::ranges::any_of(touches, [](const Touch& t) { return t.access.writes && !t.is_private; });
  for (Touch& touch : touches) touch.in_write = in_write;
  return touches;
}

Touches all_touches(const Block& block, Private private_names);

Touches all_touches(const Stmt& stmt, const Private& private_names) {
  Touches touches = own_touches(stmt, private_names);
  for (const Block* block : blocks_of(stmt)) {
    for (Touch& touch : all_touches(*block, private_names)) {
      if (const auto* loop = as<For>(stmt)) touch.loops.push_back(loop);
      touches.push_back(std::move(touch));
    }
  }
  return touches;
}

Touches all_touches(const Block& block, Private private_names) {
  Touches touches;
  for (const Stmt& stmt : block) {
    note_declaration(stmt, private_names);
    std::ranges::move(all_touches(stmt, private_names), std::back_inserter(touches));
  }
  return touches;
}

bool collide(const Touch& a, const Touch& b) {
  return a.buffer() == b.buffer() && (a.access.writes || b.access.writes);
}

/// Whether different threads along the `free` levels may make two accesses that must keep their order.
bool needs_barrier(const Touches& earlier, const Touches& later, Levels free) {
  const auto spread = [&](const Touch& touch) { return (touch.in_write ? touch.bound() : free) & free & ~grid_levels; };
  return std::ranges::any_of(earlier, [&](const Touch& a) {
    return !a.is_private &&
           std::ranges::any_of(later, [&](const Touch& b) { return collide(a, b) && (spread(a) | spread(b)) != 0; });
  });
}

bool declares_shared(const Block& block) {
  return any_statement(
      block, [](const Stmt& stmt) { return as<Decl>(stmt) && as<Decl>(stmt)->buffer.space == Space::shared; });
}

/// `free` holds the levels along which the block is repeated, and `pending` the accesses since the last barrier.
void plan(const Block& block, Levels free, Private private_names, Touches& pending, FoldPlan& result) {
  for (const Stmt& stmt : block) {
    note_declaration(stmt, private_names);
    const auto* loop = as<For>(stmt);
    const Levels level = loop != nullptr ? levels_of(loop->level) : 0;
    const Touches touches = level != 0 ? all_touches(stmt, private_names) : own_touches(stmt, private_names);
    if (needs_barrier(pending, touches, free)) {
      result.barriers[&stmt] = listed(free & ~grid_levels);
      pending.clear();
    }
    std::ranges::copy(touches, std::back_inserter(pending));
    if (level != 0) {
      Touches inside;
      plan(loop->body, free & ~level, private_names, inside, result);
      // The next iteration reuses the memory of this one's temporaries.
      const Levels sharers = free & ~level & ~grid_levels;
      if (sharers != 0 && declares_shared(loop->body)) result.closing[&loop->body] = listed(sharers);
      if (loop->kind == LoopKind::reduction) free &= ~(level & grid_levels);
      continue;
    }
    if (free != 0 && !touches.empty() && touches[0].in_write) result.single[&stmt] = listed(free);
    const Touches before = pending;
    for (const Block* inner : blocks_of(stmt)) {
      Touches after = before;
      plan(*inner, free, private_names, after, result);
      if (loop != nullptr && needs_barrier(after, all_touches(*inner, private_names), free)) {
        result.closing[inner] = listed(free & ~grid_levels);
        after.clear();
      }
      std::ranges::copy_if(after, std::back_inserter(pending), [&](const Touch& touch) {
        return std::ranges::find(before, touch.stmt, &Touch::stmt) == before.end();
      });
    }
  }
}

/// Checks one loop that is bound to a grid level against the rest of its nest.
class GridFold {
 public:
  GridFold(const Stmt& stmt, const Block& siblings, const Touches& nest)
      : stmt_(stmt), loop_(*as<For>(stmt)), siblings_(siblings) {
    // Later statements first: a reader of the loop's result says more than the statement that zeroed it.
    for (auto touch = nest.rbegin(); touch != nest.rend(); ++touch) {
      (touch->is_inside(loop_) ? inside_ : outside_).push_back(*touch);
    }
  }

  void check() const {
    for (const Touch& own : inside_) {
      for (const Touch& other : outside_) {
        const bool harmless = own.is_private && (!own.access.writes || is_finished_by_last_block(own, other));
        if (collide(own, other) && !harmless) refuse_pair(own, other);
      }
      if (own.access.writes && !own.is_private) check_repetition(own);
    }
    for (const Touch& write : outside_) {
      if (!write.access.writes || write.is_private || is_shared_out(write)) continue;
      for (const Touch& other : outside_) {
        if (!collide(write, other)) continue;
        if (other.stmt == write.stmt && (write.access.combine || !other.access.writes)) refuse_update(write);
        if (!other.in_write) refuse_pair(write, other);
      }
    }
  }

 private:
  bool is_shared_out(const Touch& touch) const { return (touch.bound() & bit(loop_.level)) != 0; }

  /// A scalar that is declared beside the loop, summed in it, and otherwise used by no loop.
  bool is_finished_by_last_block(const Touch& own, const Touch& other) const {
    const bool beside = std::ranges::any_of(siblings_, [&](const Stmt& sibling) {
      const auto* decl = as<Decl>(sibling);
      return decl != nullptr && decl->buffer.name == own.buffer() && decl->buffer.shape.empty();
    });
    const bool only_loop_there = std::ranges::none_of(
        siblings_, [&](const Stmt& sibling) { return &sibling != &stmt_ && as<For>(sibling) != nullptr; });
    const bool only_updated = std::ranges::all_of(inside_, [&](const Touch& touch) {
      return touch.buffer() != own.buffer() || (touch.access.combine && touch.access.combine == own.access.combine);
    });
    return beside && only_loop_there && only_updated && !is_shared_out(other);
  }

  /// A loop around this one that runs in order would need a barrier between its iterations.
  void check_repetition(const Touch& write) const {
    const auto own = std::ranges::find(write.loops, &loop_);
    for (auto around = own + 1; around != write.loops.end(); ++around) {
      if ((*around)->level != Level::none || (*around)->kind == LoopKind::map) continue;
      refuse(fmt::format("the loop over '{}' around it runs in order: {}", (*around)->index->name, (*around)->reason));
    }
  }

  [[noreturn]] void refuse_pair(const Touch& a, const Touch& b) const {
    refuse(fmt::format("{} and {} would need a barrier across the grid", describe(a.access), describe(b.access)));
  }

  [[noreturn]] void refuse_update(const Touch& write) const {
    refuse(fmt::format("{} would be repeated by every block of the loop at {}", describe(write.access),
                       location(stmt_.span)));
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    refuse_binding(loop_, stmt_.span, reason,
                   "bind it to a block level, give it a nest of its own, or leave it unbound");
  }

  const Stmt& stmt_;
  const For& loop_;
  const Block& siblings_;
  Touches inside_;
  Touches outside_;
};

void check_grid_folds(const Block& block, const Touches& nest) {
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && (levels_of(loop->level) & grid_levels) != 0) GridFold(stmt, block, nest).check();
    for (const Block* inner : blocks_of(stmt)) check_grid_folds(*inner, nest);
  }
}

}  // namespace

FoldPlan plan_fold(const Block& nest, const std::vector<Level>& launched) {
  Levels free = 0;
  for (const Level level : launched) free |= levels_of(level);
  FoldPlan result;
  Touches pending;
  plan(nest, free, {}, pending, result);
  return result;
}

void check_grid_folds(const Block& nest) { check_grid_folds(nest, all_touches(nest, {})); }

}  // namespace warploom
