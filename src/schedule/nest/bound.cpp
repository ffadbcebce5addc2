#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "analysis/fold.h"
#include "analysis/loop_forms.h"
#include "schedule/nest/folding.h"
#include "schedule/nest/teams.h"

namespace warploom {
namespace {

constexpr int default_warps = 4;

[[noreturn]] void refuse(const Stmt& stmt, const std::string& reason) {
  refuse_binding(*as<For>(stmt), stmt.span, reason);
}

/// A reduction around a map of many results changes places with it, so that each thread has one partial.
Block put_maps_outside_reductions(Stmt stmt) {
  auto* outer = as<For>(stmt);
  const For* inner = outer != nullptr ? only_loop(outer->body) : nullptr;
  if (inner == nullptr || outer->kind != LoopKind::reduction || outer->level == Level::none) return {std::move(stmt)};
  const bool few = inner->level == Level::none && as_integer(trip_count(*inner, {})).value_or(65) <= 64;
  if (inner->kind != LoopKind::map || few || bounds_load(*inner) || bounds_load(*outer) ||
      bounds_mention(*inner, {outer->index->name}) || !is_map_across(stmt, *inner)) {
    return {std::move(stmt)};
  }
  Stmt map = outer->body[0];
  outer->body = as<For>(map)->body;
  as<For>(map)->body = put_maps_outside_reductions(std::move(stmt));
  return {std::move(map)};
}

/// What the bindings ask of the launch.
class Survey {
 public:
  explicit Survey(Draft& draft) : draft_(draft) {}

  void walk(const Block& block) {
    for (const Stmt& stmt : block) {
      const auto* loop = as<For>(stmt);
      if (loop != nullptr && loop->level != Level::none) note(stmt);
      if (loop != nullptr) enclosing_.push_back(loop);
      for (const Block* inner : blocks_of(stmt)) walk(*inner);
      if (loop != nullptr) enclosing_.pop_back();
    }
  }

  void shape_block() {
    const int lanes = draft_.target().lanes;
    const auto size = [&](Level level, int usual) {
      if (!bound_.contains(level)) return 1;
      return widths_[level] != 0 ? widths_[level] : usual;
    };
    std::array<int, 3>& block = draft_.launch.block;
    block = {size(Level::block_x, lanes), size(Level::block_y, 8), size(Level::block_z, 4)};
    if (bound_.contains(Level::warp) || bound_.contains(Level::lane)) {
      if (widths_[Level::block_x] % lanes != 0) {
        refuse(*bound_[Level::block_x], fmt::format("beside @warp or @lane, a block must be whole warps of {}", lanes));
      }
      block[0] = std::max(block[0], size(Level::warp, widths_[Level::block_x] != 0 ? 1 : default_warps) * lanes);
    }
    const auto too_large = [&] {
      return std::int64_t{block[0]} * block[1] * block[2] > draft_.target().max_block_threads;
    };
    while (too_large() && widths_[Level::block_z] == 0 && block[2] > 1) block[2] /= 2;
    while (too_large() && widths_[Level::block_y] == 0 && block[1] > 1) block[1] /= 2;
    while (too_large() && widths_[Level::block_x] + widths_[Level::warp] == 0 &&
           block[0] > (bound_.contains(Level::lane) || bound_.contains(Level::warp) ? lanes : 1))
      block[0] /= 2;
    if (too_large()) {
      refuse(*bound_.rbegin()->second, fmt::format("a block of {} x {} x {} threads exceeds the limit of {}", block[0],
                                                   block[1], block[2], draft_.target().max_block_threads));
    }
  }

 private:
  void note(const Stmt& stmt) {
    const For& loop = *as<For>(stmt);
    const Target& target = draft_.target();
    if (!is_parallel(loop)) refuse(stmt, loop.reason);
    const auto is_part_of_x = [](Level level) { return level == Level::warp || level == Level::lane; };
    for (const For* around : enclosing_) {
      const bool overlaps = (around->level == Level::block_x && is_part_of_x(loop.level)) ||
                            (loop.level == Level::block_x && is_part_of_x(around->level));
      if (around->level != loop.level && !overlaps) continue;
      refuse(stmt, fmt::format("the loop over '{}' around it already has those threads", around->index->name));
    }
    if (loop.level == Level::lane && loop.width != 0 && loop.width != target.lanes) {
      refuse(stmt, fmt::format("a warp of {} has {} lanes", target.name, target.lanes));
    }
    if (loop.level == Level::warp && loop.width > target.max_block_threads / target.lanes) {
      refuse(stmt, fmt::format("a block has at most {} warps", target.max_block_threads / target.lanes));
    }
    bound_[loop.level] = &stmt;
    widths_[loop.level] = std::max(widths_[loop.level], loop.width);
    if (is_grid(loop.level)) widen_grid(loop);
  }

  void widen_grid(const For& loop) {
    const std::int64_t one_wave = 4 * std::int64_t{draft_.target().multiprocessors};
    std::int64_t most = loop.level == Level::grid_x ? most_blocks_along_x : most_blocks_along_y;
    Expr blocks = loop.width != 0 ? loop.width
                                  : upper_bound(trip_count(loop, draft_.facts.ranges), enclosing_, draft_.facts.ranges);
    if (!blocks || !draft_.is_for_host(blocks)) blocks = one_wave;
    if (loop.width == 0 && loop.kind == LoopKind::reduction) most = one_wave;
    // Each block has workspace of its own, so the first level takes few and the others one.
    if (loop.width == 0 && draft_.schedule.most_blocks != 0)
      most = std::exchange(limited_, true) ? 1 : draft_.schedule.most_blocks;
    Expr& grid = draft_.launch.grid.at(grid_axis(loop.level));
    grid = simplify(maximum(grid, minimum(cast(Type::i64, blocks), most)), draft_.facts.ranges);
  }

  Draft& draft_;
  std::vector<const For*> enclosing_;
  std::map<Level, const Stmt*> bound_;
  std::map<Level, int> widths_;
  bool limited_ = false;
};

/// Rebinds a reduction over threads to the level whose mechanism was asked for.
Block use_mechanism(Stmt stmt, Draft& draft) {
  auto* loop = as<For>(stmt);
  const Mechanism mechanism = draft.schedule.reduce;
  if (loop == nullptr || loop->kind != LoopKind::reduction || loop->level == Level::none ||
      mechanism == Mechanism::automatic) {
    return {std::move(stmt)};
  }
  const int lanes = draft.target().lanes;
  const int width = draft.launch.block[0];
  if (is_grid(loop->level)) {
    if (mechanism != Mechanism::atomics)
      refuse(stmt, "blocks share neither registers nor shared memory; use reduce=global or leave it unset");
  } else if (mechanism == Mechanism::atomics) {
    refuse(stmt, "reduce=global needs its result in global memory, and this one is private");
  } else if (mechanism == Mechanism::tree && loop->level == Level::lane) {
    if (width > lanes) refuse(stmt, "reduce=shared needs the lanes to be all of block.x");
    loop->level = Level::block_x;
    loop->width = 0;
  } else if (mechanism == Mechanism::shuffles && loop->level != Level::lane) {
    const bool whole_warps = draft.geometry().threads() % lanes == 0 && (width % lanes == 0 || lanes % width == 0);
    if (loop->level != Level::block_x || !whole_warps)
      refuse(stmt, "reduce=register needs whole warps along block.x or @lane");
    if (any_loop(loop->body, is_shared_loop)) {
      refuse(stmt, "reduce=register needs it to be the innermost bound loop");
    }
    return {over_team(Level::block_x, LoopKind::reduction, draft, [&](const Expr& member) {
      return Block{
          {loop_over(loop->index, loop->begin + member * loop->step, loop->end, loop->step * width, loop->body)}};
    })};
  }
  return {std::move(stmt)};
}

}  // namespace

Block with_outer_map_on_grid(Block nest) {
  For* outer = nest.size() == 1 ? as<For>(nest[0]) : nullptr;
  const bool is_free = outer != nullptr && outer->level == Level::none && outer->kind == LoopKind::map;
  if (is_free && !any_loop(nest, [](const For& loop) { return is_grid(loop.level); })) outer->level = Level::grid_x;
  return nest;
}

void build_bound(const Block& nest, Draft& draft) {
  Block body = with_outer_map_on_grid(rewrite(nest, put_maps_outside_reductions));
  Survey survey(draft);
  survey.walk(body);
  survey.shape_block();
  check_grid_folds(body);
  body = fold(body, draft.geometry().levels(), draft).body;
  draft.launch.body = rewrite(body, [&](Stmt stmt) { return use_mechanism(std::move(stmt), draft); });
}

}  // namespace warploom
