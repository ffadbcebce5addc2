#include "schedule/nest/folding.h"

#include <algorithm>

#include "analysis/fold.h"
#include "schedule/facts.h"
#include "schedule/nest/reductions.h"
#include "schedule/nest/temporaries.h"

namespace warploom {
namespace {

/// Marks the temporaries that a bound loop writes, other than the partials that it combines. True if there is one.
bool share_temporaries(Block& block, const std::set<std::string>& written_by_user) {
  bool any = false;
  for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
    auto* decl = as<Decl>(*stmt);
    const auto writes_it = [&](const For& loop) {
      return loop.level != Level::none && effects_of(loop.body).writes.contains(decl->buffer.name);
    };
    if (decl != nullptr && written_by_user.contains(decl->buffer.name) &&
        any_loop({stmt + 1, block.end()}, writes_it)) {
      decl->buffer.space = Space::shared;
      any = true;
    }
    for (Block* inner : blocks_of(*stmt)) any = share_temporaries(*inner, written_by_user) || any;
  }
  return any;
}

class PlanFollower {
 public:
  PlanFollower(FoldPlan plan, Level first_block, Draft& draft)
      : plan_(std::move(plan)), first_block_(first_block), draft_(draft) {}

  Block follow(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      if (plan_.barriers.contains(&stmt)) result.push_back(barrier(plan_.barriers.at(&stmt)));
      Stmt copy = stmt;
      const std::vector<const Block*> inner = blocks_of(stmt);
      for (std::size_t place = 0; place < inner.size(); ++place) *blocks_of(copy)[place] = follow(*inner[place]);
      if (plan_.single.contains(&stmt)) {
        std::vector<Level> levels = plan_.single.at(&stmt);
        if (first_block_ != Level::none) levels.push_back(first_block_);
        for (const Level level : levels) copy = across(level, draft_.fresh("first"), 1, {copy}, LoopKind::sequential);
      }
      result.push_back(std::move(copy));
    }
    if (plan_.closing.contains(&block)) result.push_back(barrier(plan_.closing.at(&block)));
    return result;
  }

 private:
  Stmt barrier(const std::vector<Level>& among) const {
    const int lanes = draft_.target().lanes;
    const bool rows_fit_warps = lanes % draft_.launch.block[0] == 0 && draft_.geometry().threads() % lanes == 0;
    const bool one_warp =
        among.size() == 1 && (among[0] == Level::lane || (among[0] == Level::block_x && rows_fit_warps));
    return effect(one_warp ? "sync_warp" : "sync_block");
  }

  FoldPlan plan_;
  Level first_block_;
  Draft& draft_;
};

Expr blocks_in(const Launch& launch) { return cast(Type::i64, launch.grid[0]) * launch.grid[1] * launch.grid[2]; }

/// Gives each team of a block its own copy of each shared temporary: in shared memory if it fits, else in workspace.
class SharedPlacer {
 public:
  explicit SharedPlacer(Draft& draft) : draft_(draft), room_(draft.target().shared_bytes / 4) {}

  Block place(Block block, const Owner& team) {
    for (std::size_t position = 0; position < block.size();) {
      if (const auto* decl = as<Decl>(block[position]); decl != nullptr && is_unplaced(decl->buffer)) {
        const auto at = block.begin() + static_cast<std::ptrdiff_t>(position);
        const Block rest = place_first({at, block.end()}, team);
        block.erase(at, block.end());
        append(block, rest);
        continue;
      }
      Owner inside = team;
      if (const auto* loop = as<For>(block[position]); loop != nullptr && loop->level > Level::grid_z) {
        const Expr count = draft_.geometry().count(loop->level);
        inside = {team.id * count + draft_.geometry().id(loop->level), team.count * count};
      }
      for (Block* inner : blocks_of(block[position])) *inner = place(std::move(*inner), inside);
      ++position;
    }
    return block;
  }

 private:
  static bool is_unplaced(const Buffer& buffer) { return buffer.space == Space::shared && buffer.alignment == 0; }

  Block place_first(Block block, const Owner& team) {
    Buffer& buffer = as<Decl>(block[0])->buffer;
    const std::string name = buffer.name;
    const std::int64_t bytes = evaluate(span_of(buffer) * team.count, {}).value_or(room_ + 1) * bytes_of(buffer.type);
    if (bytes > room_) {
      const Owner owner = {draft_.geometry().block() * team.count + team.id, blocks_in(draft_.launch) * team.count};
      return move_to_workspace(
          block, [&](const Buffer& other) { return other.name == name; }, owner, draft_.facts.ranges, draft_.names,
          draft_.host);
    }
    room_ -= bytes;
    buffer.alignment = bytes_of(buffer.type);
    buffer.shape.insert(buffer.shape.begin(), team.count);
    return map_accesses(block, name, [&](const Expr& access) {
      std::vector<Expr> subscripts = access->args;
      subscripts.insert(subscripts.begin(), team.id);
      return with_args(access, subscripts);
    });
  }

  Draft& draft_;
  std::int64_t room_;
};

}  // namespace

bool is_guard(const For& loop) { return loop.level != Level::none && loop.kind == LoopKind::sequential; }

bool has_barrier(const Block& block) {
  bool found = false;
  visit_expressions(
      block, [&](const Expr& node) { found = found || (node->op == Op::call && node->name.starts_with("sync_")); });
  return found;
}

Folded fold(const Block& nest, const std::vector<Level>& levels, Draft& draft, Level first_block) {
  Block body = privatise_reductions(nest, draft);
  const bool shares = share_temporaries(body, defined_in(nest));
  return {PlanFollower(plan_fold(body, levels), first_block, draft).follow(body), shares};
}

void place_temporaries(Draft& draft) {
  Block& body = draft.launch.body;
  body = SharedPlacer(draft).place(body, {0, 1});
  const Geometry geometry = draft.geometry();
  const Owner thread = {geometry.block() * geometry.threads() + geometry.thread(),
                        blocks_in(draft.launch) * geometry.threads(), true};
  const auto is_large = [](const Buffer& buffer) {
    return buffer.space == Space::registers && !register_count(buffer);
  };
  body = move_to_workspace(body, is_large, thread, draft.facts.ranges, draft.names, draft.host);
}

}  // namespace warploom
