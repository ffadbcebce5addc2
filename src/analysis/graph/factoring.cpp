#include "analysis/graph/factoring.h"

#include <algorithm>
#include <tuple>

#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool is_zero_or_one(const Expr& expr) {
  if (expr->op == Op::select) return is_zero_or_one(expr->args[1]) && is_zero_or_one(expr->args[2]);
  if (expr->op == Op::cast) return is_zero_or_one(expr->args[0]);
  return expr->type == Type::boolean || expr == constant(expr->type, 0) || expr == constant(expr->type, 1);
}

/// `relu(a)` and `a * inside` keep the narrow type of `a`. So does `a if inside else 0`, if the other arm fits it.
Expr narrowest(const Expr& factor) {
  Expr inner = unwidened(factor);
  const bool is_exact =
      inner->op == Op::relu || inner->op == Op::abs || (inner->op == Op::mul && is_zero_or_one(inner->args[1]));
  if (is_exact && inner->type == Type::f32) {
    const Type type = narrowest(inner->args[0])->type;
    return type == Type::f16 || type == Type::bf16 ? cast(type, inner) : inner;
  }
  if (inner->op != Op::select) return inner;
  const Expr then = narrowest(inner->args[1]);
  const Expr otherwise = narrowest(inner->args[2]);
  const auto is_zero = [](const Expr& arm) { return arm == constant(arm->type, 0); };
  if (then->type == otherwise->type) return select(inner->args[0], then, otherwise);
  if (is_zero(otherwise)) return select(inner->args[0], then, constant(then->type, 0));
  return is_zero(then) ? select(inner->args[0], constant(otherwise->type, 0), otherwise) : inner;
}

}  // namespace

bool has_own_index(const Expr& factor, const Expr& other, const std::vector<Index>& indices) {
  return std::ranges::any_of(indices,
                             [&](const Index& i) { return mentions(factor, i.name) && !mentions(other, i.name); });
}

std::optional<Product> as_product(const Expr& term, const std::vector<Index>& outer) {
  const auto [factors, divisors, negated] = factors_of(term);
  if (factors.size() < 2 || negated) return std::nullopt;
  std::size_t first = 0;
  std::size_t second = 1;
  int best = -1;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    for (std::size_t j = i + 1; j < factors.size(); ++j) {
      const bool has_mask = is_zero_or_one(factors[i]) || is_zero_or_one(factors[j]);
      const int own = (has_own_index(factors[i], factors[j], outer) ? 2 : 0) +
                      (has_own_index(factors[j], factors[i], outer) ? 2 : 0) + (has_mask ? 0 : 1);
      if (own > best) std::tie(best, first, second) = std::tuple(own, i, j);
    }
  }
  Expr a = factors[first];
  Expr b = factors[second];
  const auto join = [&](Op op, const Expr& factor) {
    Expr& side = has_own_index(factor, a, outer) && !has_own_index(factor, b, outer) ? b : a;
    side = binary(op, side, factor);
  };
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (i != first && i != second) join(Op::mul, factors[i]);
  }
  for (const Expr& divisor : divisors) join(Op::div, divisor);
  // A one-hot factor fits any type.
  for (const auto& [own, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const Type type = narrowest(*other)->type;
    if (is_zero_or_one(*own) && (type == Type::f16 || type == Type::bf16) && narrowest(*own)->type != type)
      *own = cast(term->type, cast(type, *own));
  }
  const bool alike = narrowest(a)->type == narrowest(b)->type && wide(narrowest(a)->type) == term->type;
  return alike ? Product{.a = narrowest(a), .b = narrowest(b)} : Product{.a = a, .b = b};
}

bool has_two_sides(const Expr& term, const std::vector<Index>& outer) {
  const std::optional<Product> product = as_product(term, outer);
  return product && has_own_index(product->a, product->b, outer) && has_own_index(product->b, product->a, outer);
}

}  // namespace warploom
