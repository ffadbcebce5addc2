#include "schedule/cpu/read_ahead.h"

#include <algorithm>

#include "analysis/loop_forms.h"
#include "common/loops.h"

namespace warploom {
namespace {

/// Adds the loads that some choice in the expression may leave out.
void add_lazy_loads(const Expr& expr, bool is_lazy, std::vector<Expr>& loads) {
  if (is_lazy && expr->op == Op::load && std::ranges::count(loads, expr) == 0) loads.push_back(expr);
  const bool chooses = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t at = 0; at < expr->args.size(); ++at)
    add_lazy_loads(expr->args[at], is_lazy || (chooses && at > 0), loads);
}

struct AheadReader {
  const Facts& facts;
  Names& names;
  std::set<std::string> written;
  std::vector<const For*> loops;

  [[nodiscard]] bool exists(const Expr& element) const {
    const auto array = facts.buffers.find(element->name);
    if (array == facts.buffers.end() || written.contains(element->name)) return false;
    return std::ranges::equal(element->args, array->second.shape, [&](const Expr& subscript, const Expr& extent) {
      return std::ranges::any_of(loops,
                                 [&](const For* loop) { return loop->index == subscript && spans(*loop, extent); });
    });
  }

  Block rewritten(const Block& block) {
    const bool sums = !loops.empty() && loops.back()->kind == LoopKind::reduction && !has_loop(block);
    Block result;
    for (const Stmt& original : block) {
      Stmt stmt = original;
      const auto* loop = as<For>(original);
      if (loop != nullptr) loops.push_back(loop);
      for (Block* inner : blocks_of(stmt)) *inner = rewritten(*inner);
      if (loop != nullptr) loops.pop_back();
      std::vector<Expr> lazy;
      if (sums && blocks_of(stmt).empty()) {
        for (const Expr* expr : expressions_of(original)) add_lazy_loads(*expr, false, lazy);
      }
      for (const Expr& element : lazy) {
        if (!exists(element)) continue;
        const Expr value = variable(names.fresh(element->name + "_in"), element->type);
        result.push_back(let(value, element));
        rewrite_expressions(stmt, [&](const Expr& node) { return node == element ? value : node; });
      }
      result.push_back(std::move(stmt));
    }
    return result;
  }
};

}  // namespace

Block read_ahead_of_choices(const Block& nest, const Facts& facts, Names& names) {
  return AheadReader{facts, names, effects_of(nest).writes}.rewritten(nest);
}

}  // namespace warploom
