#include "ir/linear.h"

#include <algorithm>
#include <limits>

#include "ir/evaluate.h"

namespace warploom {
namespace {

/// Coefficients wrap as the expression's own arithmetic does, so the form is exact whatever overflows.
std::int64_t wrapped(Op op, Type type, std::int64_t a, std::int64_t b) { return *apply_to_integers(op, type, a, b); }

void add_terms(const Expr& expr, std::int64_t scale, Type type, Linear& form) {
  const std::vector<Expr>& args = expr->args;
  const auto times = [&](std::int64_t factor) { return wrapped(Op::mul, type, scale, factor); };
  if (const auto value = as_integer(expr)) {
    form.constant = wrapped(Op::add, type, form.constant, times(*value));
  } else if (expr->op == Op::add || expr->op == Op::sub) {
    add_terms(args[0], scale, type, form);
    add_terms(args[1], times(expr->op == Op::add ? 1 : -1), type, form);
  } else if (expr->op == Op::negate) {
    add_terms(args[0], times(-1), type, form);
  } else if (expr->op == Op::mul && (as_integer(args[0]) || as_integer(args[1]))) {
    const std::size_t known = as_integer(args[0]) ? 0 : 1;
    add_terms(args[1 - known], times(args[known]->integer), type, form);
  } else if (expr->op == Op::cast && expr->type == Type::i32 && args[0]->type == Type::i64) {
    add_terms(args[0], scale, type, form);  // Truncation commutes with sums and products.
  } else {
    const bool widened = expr->op == Op::cast && args[0]->type == type;
    const Expr factor = widened ? args[0] : cast(type, expr);
    const auto same = std::ranges::find(form.terms, factor, &Linear::Term::factor);
    if (same == form.terms.end()) {
      form.terms.push_back({factor, scale});
    } else {
      same->coefficient = wrapped(Op::add, type, same->coefficient, scale);
    }
  }
}

bool can_negate(std::int64_t value, Type type) {
  return value < 0 && value != (type == Type::i32 ? std::numeric_limits<std::int32_t>::min()
                                                  : std::numeric_limits<std::int64_t>::min());
}

}  // namespace

Linear linear_form(const Expr& expr) {
  Linear form;
  add_terms(expr, 1, expr->type, form);
  std::erase_if(form.terms, [](const Linear::Term& term) { return term.coefficient == 0; });
  return form;
}

Expr to_expr(const Linear& form, Type type) {
  const auto subtracted = [&](const Linear::Term& term) { return can_negate(term.coefficient, type); };
  Expr sum = constant(type, 0);
  for (const Linear::Term& term : form.terms) {
    if (!subtracted(term)) sum = sum + cast(type, term.factor) * constant(type, term.coefficient);
  }
  const bool constant_leads = as_integer(sum).has_value();
  if (constant_leads) sum = sum + constant(type, form.constant);
  for (const Linear::Term& term : form.terms) {
    if (!subtracted(term)) continue;
    const Expr amount = cast(type, term.factor) * constant(type, -term.coefficient);
    sum = as_integer(sum) == 0 ? unary(Op::negate, amount) : sum - amount;
  }
  if (constant_leads) return sum;
  return can_negate(form.constant, type) ? sum - constant(type, -form.constant) : sum + constant(type, form.constant);
}

std::int64_t coefficient_of(const Linear& form, const std::string& name) {
  for (const Linear::Term& term : form.terms) {
    if (term.factor->op == Op::variable && term.factor->name == name) return term.coefficient;
  }
  return 0;
}

}  // namespace warploom
