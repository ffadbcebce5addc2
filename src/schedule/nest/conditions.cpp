#include "schedule/nest/conditions.h"

#include <algorithm>

#include "schedule/nest/streams.h"

namespace warploom {
namespace {

/// How the left side of an inequality gains on its right as `index` grows by one; absent for any other condition.
std::optional<std::int64_t> slope_of(const Expr& condition, const std::string& index) {
  const bool orders = condition->op == Op::less || condition->op == Op::less_equal;
  if (!orders || condition->args[0]->type != Type::i64) return std::nullopt;
  return slope_along(condition->args[0] - condition->args[1], index);
}

}  // namespace

std::vector<Expr> conditions_to_decide(const Block& body, const std::string& index, const Facts& facts) {
  const std::set<std::string> locals = definitions_in(body);
  const Effects effects = effects_of(body);
  const auto is_decidable = [&](const Expr& condition) {
    if (!is_steady(condition, locals, effects, facts)) return false;
    const auto is_interval = [&](const Expr& term) { return !mentions(term, index) || slope_of(term, index); };
    return !mentions(condition, index) ||
           (!has_load(condition) && std::ranges::all_of(conjuncts(condition), is_interval));
  };
  const auto loads_along = [&](const Expr& arm) {
    return contains(arm, [&](const Expr& node) { return node->op == Op::load && mentions(node, index); });
  };
  std::vector<Expr> guards;
  std::vector<Expr> choices;
  const auto consider = [&](const Expr& condition, bool chooses) {
    std::vector<Expr>& found = chooses ? choices : guards;
    if (std::ranges::count(found, condition) == 0 && is_decidable(condition)) found.push_back(condition);
  };
  for (const Stmt& stmt : body) {
    if (const auto* branch = as<If>(stmt)) consider(branch->condition, mentions(branch->otherwise, index));
    for (const Expr* expr : expressions_of(stmt)) {
      visit_certain(*expr, [&](const Expr& node) {
        if (node->op != Op::select || !(loads_along(node->args[1]) || loads_along(node->args[2]))) return;
        consider(node->args[0], loads_along(node->args[2]));
      });
    }
  }
  choices.resize(std::min<std::size_t>(choices.size(), 1));
  return guards.empty() ? choices : guards;
}

Block assuming(const Block& body, const std::vector<Expr>& conditions, bool hold) {
  const auto decide = [&](const Expr& node) {
    return std::ranges::count(conditions, node) != 0 ? boolean(hold) : node;
  };
  return simplify(map_expressions(body, [&](const Expr& expr) { return rewrite(expr, decide); }));
}

Block usual_case(Block body, const std::string& index, const Facts& facts) {
  for (int splits = 0; splits < most_case_splits; ++splits) {
    const std::vector<Expr> conditions = conditions_to_decide(body, index, facts);
    if (conditions.empty()) break;
    body = assuming(body, conditions, true);
  }
  return body;
}

Expr opposite_of(const Expr& condition, const std::string& index) {
  if (!mentions(condition, index)) return unary(Op::logical_not, condition);
  if (!slope_of(condition, index)) return {};
  return binary(condition->op == Op::less ? Op::less_equal : Op::less, condition->args[1], condition->args[0]);
}

Expr holds_throughout(const Expr& condition, const std::string& index, const Expr& first, int count) {
  std::vector<Expr> terms = conjuncts(condition);
  for (Expr& term : terms) term = substitute(term, {{index, slope_of(term, index) > 0 ? first + (count - 1) : first}});
  return all_of(terms);
}

}  // namespace warploom
