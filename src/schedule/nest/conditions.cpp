#include "schedule/nest/conditions.h"

#include <algorithm>

#include "ir/linear.h"
#include "schedule/nest/streams.h"

namespace warploom {
namespace {

/// Each guarded access that becomes wide keeps a chunk in registers, and past so many they would spill.
constexpr std::size_t most_decided_guards = 64;

/// How the left side of an inequality gains on its right as `index` grows by one; absent for any other condition.
std::optional<std::int64_t> slope_of(const Expr& condition, const std::string& index) {
  const bool orders = condition->op == Op::less || condition->op == Op::less_equal;
  if (!orders || condition->args[0]->type != Type::i64) return std::nullopt;
  return slope_along(condition->args[0] - condition->args[1], index);
}

/// By how much more the one inequality holds than the other, if that is a constant and both are on indices.
std::optional<std::int64_t> excess_over(const Expr& a, const Expr& b) {
  const auto is_on_indices = [](const Expr& each) {
    return (each->op == Op::less || each->op == Op::less_equal) && each->args[0]->type == Type::i64 && !has_load(each);
  };
  if (!is_on_indices(a) || !is_on_indices(b)) return std::nullopt;
  const auto slack = [](const Expr& each) { return each->args[1] - each->args[0] - (each->op == Op::less ? 1 : 0); };
  const Linear difference = linear_form(slack(a) - slack(b));
  return difference.terms.empty() ? std::optional(difference.constant) : std::nullopt;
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
  if (guards.size() > most_decided_guards) return {};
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

std::vector<Expr> guards_of_rows(const Block& body, const std::string& index, const Facts& facts) {
  std::vector<Expr> guards = conditions_to_decide(body, index, facts);
  std::erase_if(guards, [&](const Expr& guard) { return !has_load(guard) || mentions(guard, index); });
  if (guards.empty() || !streams_along(body, index, facts).empty()) return {};
  return streams_along(assuming(body, guards, true), index, facts).empty() ? std::vector<Expr>() : guards;
}

Expr opposite_of(const Expr& condition, const std::string& index) {
  if (!mentions(condition, index)) return unary(Op::logical_not, condition);
  if (!slope_of(condition, index)) return {};
  return binary(condition->op == Op::less ? Op::less_equal : Op::less, condition->args[1], condition->args[0]);
}

Expr holds_throughout(const Expr& condition, const std::string& index, const Expr& first, int count) {
  std::vector<Expr> terms;
  for (const Expr& term : conjuncts(condition)) {
    // The guards of a stencil differ by constants, and the tightest stands for all.
    const auto alike =
        std::ranges::find_if(terms, [&](const Expr& kept) { return excess_over(term, kept).has_value(); });
    if (alike == terms.end()) {
      terms.push_back(term);
    } else if (excess_over(term, *alike) < 0) {
      *alike = term;
    }
  }
  for (Expr& term : terms) term = substitute(term, {{index, slope_of(term, index) > 0 ? first + (count - 1) : first}});
  return all_of(terms);
}

}  // namespace warploom
