#include "sim/long_sum.h"

#include <cmath>

#include "analysis/statements.h"
#include "ir/number.h"
#include "ir/traverse.h"

namespace warploom::sim {

Expr term_of(const Store& store) {
  if (store.combine) return store.combine == Op::add ? store.value : Expr();
  const Op op = store.value->op;
  const std::vector<Expr>& args = store.value->args;
  if (op == Op::sub && args[0] == store.target) return unary(Op::negate, args[1]);
  if (op != Op::add) return {};
  if (args[0] == store.target) return args[1];
  return args[1] == store.target ? args[0] : Expr();
}

std::map<std::string, Type> sums_over(const Stmt& loop) {
  std::set<std::string> moving = definitions_in(loop);
  visit(as<For>(loop)->body, [&](const Stmt& stmt) {
    if (const auto* inner = as<For>(stmt)) moving.erase(inner->index->name);
  });
  std::map<std::string, Type> sums;
  std::map<std::string, int> other_uses;
  visit_expressions(loop, [&](const Expr& node) { ++other_uses[node->name]; });
  visit(as<For>(loop)->body, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || !term_of(*store) || !is_float(store->target->type)) return;
    if (mentions_any(store->target, moving)) return;
    sums[store->target->name] = store->target->type;
    other_uses[store->target->name] -= store->combine ? 1 : 2;
  });
  std::erase_if(sums, [&](const auto& sum) { return other_uses[sum.first] != 0; });
  return sums;
}

double LongSum::add(std::int64_t offset, double total, double term) {
  double& dropped = dropped_[offset];
  const double whole = dropped == 0 ? term : term + dropped;
  const double next = round_to(type_, total + whole);
  dropped = std::isfinite(next) ? whole - (next - total) : 0;
  return next;
}

}  // namespace warploom::sim
