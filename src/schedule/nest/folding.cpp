#include "schedule/nest/folding.h"

#include <algorithm>

#include "analysis/fold.h"
#include "schedule/nest/reductions.h"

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

}  // namespace

bool is_guard(const For& loop) { return loop.level != Level::none && loop.kind == LoopKind::sequential; }

bool has_barrier(const Block& block) {
  return any_node(block, [](const Expr& node) { return node->op == Op::call && node->name.starts_with("sync_"); });
}

Folded fold(const Block& nest, const std::vector<Level>& levels, Draft& draft, Level first_block) {
  Block body = privatise_reductions(nest, draft);
  const bool shares = share_temporaries(body, definitions_in(nest));
  return {PlanFollower(plan_fold(body, levels), first_block, draft).follow(body), shares};
}

}  // namespace warploom
