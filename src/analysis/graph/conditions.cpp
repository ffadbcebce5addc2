#include "analysis/graph/conditions.h"

#include <algorithm>

#include "analysis/access.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// `a - sign * b`, if that is a constant.
std::optional<std::int64_t> constant_gap(const Linear& a, const Linear& b, std::int64_t sign) {
  const auto cancels = [&](const Linear::Term& term) {
    const auto same = std::ranges::find(b.terms, term.factor, &Linear::Term::factor);
    return same != b.terms.end() && term.coefficient == sign * same->coefficient;
  };
  constexpr std::int64_t far = std::int64_t{1} << 60;
  const bool may_wrap = std::max(a.constant, b.constant) > far || std::min(a.constant, b.constant) < -far;
  if (may_wrap || a.terms.size() != b.terms.size() || !std::ranges::all_of(a.terms, cancels)) return std::nullopt;
  return a.constant - sign * b.constant;
}

/// Whether the condition holds, if one of `known` says.
std::optional<bool> verdict_on(const Expr& condition, const std::vector<Expr>& known) {
  const std::optional<Linear> margin = known.empty() ? std::nullopt : margin_in(condition);
  for (const Expr& fact : known) {
    if (fact == condition) return true;
    if (fact == negation_of(condition)) return false;
    const std::optional<Linear> other = margin ? margin_in(fact) : std::nullopt;
    if (!other) continue;
    if (constant_gap(*margin, *other, 1).value_or(-1) >= 0) return true;
    if (constant_gap(*margin, *other, -1).value_or(2) <= 1) return false;
  }
  return std::nullopt;
}

std::vector<Expr> and_also(std::vector<Expr> known, const Expr& condition) {
  std::ranges::copy(conjuncts(condition), std::back_inserter(known));
  return known;
}

Expr choice_assuming(const Expr& choice, const std::vector<Expr>& known) {
  const Expr test = assuming(choice->args[0], known);
  if (const auto holds = as_integer(test)) return assuming(choice->args[*holds != 0 ? 1 : 2], known);
  const Expr fails = negation_of(test);
  const Expr then = assuming(choice->args[1], and_also(known, test));
  const Expr otherwise = assuming(choice->args[2], and_also(known, fails));
  const bool is_reversed = then->op == Op::constant && otherwise->op != Op::constant;
  return is_reversed ? select(fails, otherwise, then) : select(test, then, otherwise);
}

/// `abs(i - j) < w` and `i // 64 == j // 64` as two inequalities, each of which can bound a loop. Absent for others.
Expr as_two_bounds(const Expr& condition) {
  const std::vector<Expr>& args = condition->args;
  if (!is_comparison(condition->op) || args[0]->type != Type::i64) return {};
  const auto is_block = [](const Expr& side) { return is_quotient(side) && !has_load(side); };
  if (condition->op == Op::equal && is_block(args[0]) && is_block(args[1]))
    return both(less_equal(args[0], args[1]), less_equal(args[1], args[0]));
  if (!margin_in(condition) || args[0]->op != Op::abs || has_load(args[0])) return {};
  const Expr& inner = args[0]->args[0];
  return both(with_args(condition, {inner, args[1]}), with_args(condition, {simplify(0 - inner), args[1]}));
}

Extreme opposite_of(Extreme extreme) { return extreme == Extreme::least ? Extreme::greatest : Extreme::least; }

/// `bound_over` for what is no sum.
Expr bound_of_factor(const Expr& factor, const std::vector<Index>& indices, Extreme extreme) {
  if (!has_load(factor) && !mentions(factor, indices) && !may_fault(factor)) return factor;
  const std::vector<Expr>& args = factor->args;
  if (factor->op == Op::variable) {
    const Expr& extent = std::ranges::find(indices, factor->name, &Index::name)->extent;
    return extreme == Extreme::least ? constant(Type::i64, 0) : extent - 1;
  }
  if (factor->op == Op::cast && (args[0]->op == Op::min || args[0]->op == Op::max) && args[0]->type == Type::i32) {
    const std::vector<Expr>& both = args[0]->args;
    return bound_of_factor(binary(args[0]->op, cast(Type::i64, both[0]), cast(Type::i64, both[1])), indices, extreme);
  }
  if (factor->op == Op::min || factor->op == Op::max) {
    const Expr first = bound_over(args[0], indices, extreme);
    const Expr second = bound_over(args[1], indices, extreme);
    if (first && second) return binary(factor->op, first, second);
    const bool either_will_do = (factor->op == Op::min) == (extreme == Extreme::greatest);
    return !either_will_do ? Expr() : first ? first : second;
  }
  if (!is_binary(factor->op) || as_integer(args[1]).value_or(0) <= 0) return {};
  if (factor->op == Op::floor_mod || factor->op == Op::umod)
    return extreme == Extreme::least ? constant(Type::i64, 0) : args[1] - 1;
  const Expr dividend = is_quotient(factor) ? bound_over(args[0], indices, extreme) : Expr();
  return dividend ? binary(Op::floor_div, dividend, args[1]) : dividend;
}

}  // namespace

std::optional<Linear> margin_in(const Expr& condition) {
  if ((condition->op != Op::less && condition->op != Op::less_equal) || condition->args[0]->type != Type::i64)
    return std::nullopt;
  return linear_form(condition->args[1] - condition->args[0] + (condition->op == Op::less ? 0 : 1));
}

Expr negation_of(const Expr& condition) {
  const std::vector<Expr>& args = condition->args;
  // NaN fails an inequality and its opposite alike.
  const bool is_ordered = is_comparison(condition->op) && !is_float(args[0]->type);
  if (condition->op == Op::less && is_ordered) return less_equal(args[1], args[0]);
  if (condition->op == Op::less_equal && is_ordered) return less(args[1], args[0]);
  switch (condition->op) {
    case Op::equal: return binary(Op::not_equal, args[0], args[1]);
    case Op::not_equal: return equal(args[0], args[1]);
    case Op::logical_not: return args[0];
    case Op::logical_or: return both(negation_of(args[0]), negation_of(args[1]));
    case Op::logical_and: return binary(Op::logical_or, negation_of(args[0]), negation_of(args[1]));
    default: return unary(Op::logical_not, condition);
  }
}

Expr assuming(const Expr& expr, const std::vector<Expr>& known) {
  if (expr->op == Op::select) return choice_assuming(expr, known);
  if (expr->type == Type::boolean) {
    if (const auto verdict = verdict_on(expr, known)) return boolean(*verdict);
  }
  if (const Expr bounds = as_two_bounds(expr)) return assuming(bounds, known);
  if (expr->op == Op::logical_not) return negation_of(assuming(expr->args[0], known));
  if (expr->op == Op::logical_and || expr->op == Op::logical_or) {
    const Expr first = assuming(expr->args[0], known);
    const Expr second = assuming(expr->args[1], known);
    const bool decides = as_integer(second) == (expr->op == Op::logical_or ? 1 : 0);
    return decides && !may_fault(first) ? second : binary(expr->op, first, second);
  }
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(assuming(arg, known));
  return with_args(expr, std::move(args));
}

Masked unmasked(const Expr& expr, const Expr& otherwise) {
  Masked masked = {expr};
  while (masked.term->op == Op::select && masked.term->args[2] == otherwise) {
    masked.conditions = and_also(std::move(masked.conditions), masked.term->args[0]);
    masked.term = Expr(masked.term->args[1]);
  }
  return masked;
}

Expr bound_over(const Expr& expr, const std::vector<Index>& indices, Extreme extreme) {
  Linear form = linear_form(cast(Type::i64, expr));
  for (Linear::Term& term : form.terms) {
    term.factor = bound_of_factor(term.factor, indices, term.coefficient > 0 ? extreme : opposite_of(extreme));
    if (!term.factor) return {};
  }
  return to_expr(form, Type::i64);
}

std::vector<Expr> tests_to_stay_inside(const Expr& subscript, const Expr& extent, const std::vector<Index>& indices,
                                       const Ranges& ranges) {
  const auto spans_axis = [&](const Index& index) { return subscript->name == index.name && index.extent == extent; };
  if (subscript->op == Op::variable && std::ranges::any_of(indices, spans_axis)) return {};
  if (is_quotient(subscript) && is_quotient(extent) && subscript->args[1]->integer == extent->args[1]->integer &&
      range_of(extent->args[0], ranges).multiple % extent->args[1]->integer == 0 &&
      tests_to_stay_inside(subscript->args[0], extent->args[0], indices, ranges).empty())
    return {};
  const auto test_at = [&](Extreme extreme, const Expr& value) {
    return extreme == Extreme::least ? less_equal(0, value) : less(value, extent);
  };
  std::vector<Expr> tests;
  for (const Extreme extreme : {Extreme::least, Extreme::greatest}) {
    const Expr bound = bound_over(subscript, indices, extreme);
    if (as_integer(simplify(test_at(extreme, bound ? bound : subscript), ranges)) != 1)
      tests.push_back(test_at(extreme, cast(Type::i64, subscript)));
  }
  return tests;
}

Expr padded_load(const Expr& element, const Buffer& array, const std::vector<Index>& indices, const Ranges& ranges) {
  std::vector<Expr> tests;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis)
    std::ranges::copy(tests_to_stay_inside(element->args[axis], array.shape[axis], indices, ranges),
                      std::back_inserter(tests));
  return select(all_of(tests), element, constant(element->type, 0));
}

bool mentions(const Expr& expr, const std::vector<Index>& indices) {
  return contains(expr, [&](const Expr& node) {
    return node->op == Op::variable && std::ranges::count(indices, node->name, &Index::name) > 0;
  });
}

bool may_fault(const Expr& expr) {
  return contains(expr, [](const Expr& node) { return node->op == Op::call && node->name == "report_fault"; });
}

}  // namespace warploom
