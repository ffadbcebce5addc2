#include "analysis/elimination.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "ir/linear.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// The coefficient of each variable in a sum.
using Coefficients = std::map<std::string, std::int64_t>;
/// Each says `sum + constant >= 0`. Of two with one sum, the smaller constant says more.
using Inequalities = std::map<Coefficients, std::int64_t>;

/// Far from where arithmetic wraps.
bool is_modest(std::int64_t number) { return number > -(1 << 30) && number < 1 << 30; }

void add_inequality(Inequalities& all, Coefficients sum, std::int64_t constant) {
  std::erase_if(sum, [](const auto& term) { return term.second == 0; });
  std::int64_t& kept = all.try_emplace(std::move(sum), constant).first->second;
  kept = std::min(kept, constant);
}

/// False if the condition is anything but an inequality between sums of variables.
bool try_adding(Inequalities& all, const Expr& condition) {
  const bool orders = condition->op == Op::less || condition->op == Op::less_equal;
  if (!orders || condition->args[0]->type != Type::i64) return false;
  Coefficients sum;
  std::int64_t constant = condition->op == Op::less ? -1 : 0;
  for (const int side : {0, 1}) {
    const int sign = 2 * side - 1;
    const Linear form = linear_form(condition->args[side]);
    if (!is_modest(form.constant)) return false;
    constant += sign * form.constant;
    for (const auto& [factor, coefficient] : form.terms) {
      if (factor->op != Op::variable || !is_modest(coefficient)) return false;
      sum[factor->name] += sign * coefficient;
    }
  }
  add_inequality(all, std::move(sum), constant);
  return true;
}

/// Sets each lower bound against each upper one. With coefficients of one that is exact for integers too, and with a
/// single bound on either side the inequalities do not multiply.
bool try_eliminating(Inequalities& all, const std::string& name) {
  std::vector<Inequalities::iterator> lower;
  std::vector<Inequalities::iterator> upper;
  for (auto each = all.begin(); each != all.end(); ++each) {
    const auto term = each->first.find(name);
    if (term == each->first.end()) continue;
    const auto is_unit = [](const auto& other) { return other.second == 1 || other.second == -1; };
    if (!std::ranges::all_of(each->first, is_unit) || !is_modest(each->second)) return false;
    (term->second > 0 ? lower : upper).push_back(each);
  }
  if (lower.size() > 1 && upper.size() > 1) return false;
  for (const auto& low : lower) {
    for (const auto& high : upper) {
      Coefficients sum = low->first;
      for (const auto& [other, coefficient] : high->first) sum[other] += coefficient;
      add_inequality(all, std::move(sum), low->second + high->second);
    }
  }
  for (const auto& each : lower) all.erase(each);
  for (const auto& each : upper) all.erase(each);
  return true;
}

}  // namespace

std::vector<Expr> with_bounded_variables_eliminated(const std::vector<Expr>& conditions) {
  std::vector<Expr> result;
  Inequalities inequalities;
  for (const Expr& condition : conditions) {
    if (!try_adding(inequalities, condition)) result.push_back(condition);
  }
  std::set<std::string> candidates;
  for (const auto& [sum, constant] : inequalities) {
    for (const auto& [name, coefficient] : sum) candidates.insert(name);
  }
  for (const Expr& other : result) visit(other, [&](const Expr& node) { candidates.erase(node->name); });
  while (std::erase_if(candidates, [&](const std::string& name) { return try_eliminating(inequalities, name); }) > 0) {
  }
  for (const auto& [sum, constant] : inequalities) {
    Linear form = {.constant = constant};
    for (const auto& [name, coefficient] : sum) form.terms.push_back({variable(name), coefficient});
    result.push_back(less_equal(0, to_expr(form, Type::i64)));
  }
  return result;
}

}  // namespace warploom
