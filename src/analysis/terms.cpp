#include "analysis/terms.h"

#include <algorithm>
#include <utility>

#include "ir/linear.h"
#include "ir/names.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

void add_factors(const Expr& expr, Factors& product) {
  if (expr->op == Op::mul) {
    add_factors(expr->args[0], product);
    add_factors(expr->args[1], product);
  } else if (expr->op == Op::div) {
    add_factors(expr->args[0], product);
    product.divisors.push_back(expr->args[1]);
  } else if (expr->op == Op::negate) {
    product.negated = !product.negated;
    add_factors(expr->args[0], product);
  } else {
    product.factors.push_back(expr);
  }
}

/// Splits a product into a constant and other factors.
void split_product(const Expr& expr, std::int64_t& scale, std::vector<Expr>& factors) {
  if (const auto value = as_integer(expr)) {
    scale *= *value;
  } else if (expr->op == Op::mul) {
    for (const Expr& factor : expr->args) split_product(factor, scale, factors);
  } else {
    factors.push_back(expr);
  }
}

}  // namespace

int cost_of(const Expr& expr) {
  constexpr int function_cost = 4;
  const bool is_function = (expr->op >= Op::exp && expr->op != Op::relu) || expr->op == Op::pow || expr->op == Op::div;
  int cost = is_function ? function_cost : 1;
  if (expr->op == Op::constant || expr->op == Op::variable || expr->op == Op::cast) cost = 0;
  for (const Expr& arg : expr->args) {
    if (expr->op != Op::load || has_load(arg)) cost += cost_of(arg);
  }
  return cost;
}

bool is_narrow(Type type) { return wide(type) != type; }

Expr unwidened(const Expr& expr) {
  if (expr->op != Op::cast) return expr;
  const Type from = expr->args[0]->type;
  const bool widens = is_float(from) == is_float(expr->type) && from != Type::boolean && !is_narrow(expr->type) &&
                      expr->type >= wide(from);
  return widens ? unwidened(expr->args[0]) : expr;
}

Type unwidened_type(const Expr& expr) {
  const Expr inner = unwidened(expr);
  const bool is_padded = inner->op == Op::select && inner->args[2] == constant(inner->type, 0);
  return is_padded ? unwidened_type(inner->args[1]) : inner->type;
}

bool mentions_any(const Expr& expr, const std::set<std::string>& names) {
  return contains(expr, [&](const Expr& node) { return node->op != Op::call && names.contains(node->name); });
}

bool meet(const std::set<std::string>& a, const std::set<std::string>& b) {
  if (a.size() > b.size()) return meet(b, a);
  return std::ranges::any_of(a, [&](const std::string& name) { return b.contains(name); });
}

bool conflict(const Effects& a, const Effects& b) {
  return meet(a.reads, b.writes) || meet(a.writes, b.writes) || meet(a.writes, b.reads);
}

std::optional<std::int64_t> slope_along(const Expr& expr, const std::string& name) {
  const Linear form = linear_form(expr);
  const bool hidden = std::ranges::any_of(form.terms, [&](const Linear::Term& term) {
    return term.factor->op != Op::variable && mentions(term.factor, name);
  });
  return hidden ? std::nullopt : std::optional(coefficient_of(form, name));
}

Expr renamed(const Expr& expr, const std::map<std::string, std::string>& names) {
  return rewrite(expr, [&](const Expr& node) {
    const auto found = node->op == Op::call ? names.end() : names.find(node->name);
    if (found == names.end() || found->second == node->name) return node;
    ExprNode copy = *node;
    copy.name = found->second;
    return Expr(std::move(copy));
  });
}

Factors factors_of(const Expr& expr) {
  Factors product;
  add_factors(expr, product);
  return product;
}

std::vector<Expr> terms_of(const Expr& expr) {
  if (expr->op != Op::add && expr->op != Op::sub) return {expr};
  std::vector<Expr> terms = terms_of(expr->args[0]);
  for (const Expr& term : terms_of(expr->args[1]))
    terms.push_back(expr->op == Op::sub ? unary(Op::negate, term) : term);
  return terms;
}

bool same_product(const Expr& a, const Expr& b) {
  std::array<std::int64_t, 2> scales = {1, 1};
  std::array<std::vector<Expr>, 2> factors;
  split_product(a, scales[0], factors[0]);
  split_product(b, scales[1], factors[1]);
  return scales[0] == scales[1] && (scales[0] == 0 || std::ranges::is_permutation(factors[0], factors[1]));
}

Expr product_of(const std::vector<Expr>& factors, Type type) {
  Expr product;
  for (const Expr& factor : factors) product = product ? product * factor : factor;
  return product ? product : constant(type, 1);
}

}  // namespace warploom
