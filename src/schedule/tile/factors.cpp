#include "schedule/tile/factors.h"

#include <algorithm>
#include <numeric>

#include "analysis/statements.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// The constant in `index // constant`, or 0 for any other expression.
std::int64_t divisor_of(const Expr& expr, const std::string& index) {
  const bool divides = (expr->op == Op::floor_div || expr->op == Op::udiv) && expr->args[0] == variable(index);
  return divides ? std::max<std::int64_t>(as_integer(expr->args[1]).value_or(0), 0) : 0;
}

Expr before_widening(const Expr& factor) {
  Expr inner = unwidened(factor);
  if (inner->op != Op::cast || inner->type != Type::f32) return inner;
  const Expr integer = unwidened(inner->args[0]);
  return integer->type == Type::i8 || integer->type == Type::u8 ? integer : inner;
}

/// The one factor of `side` that changes from term to term. The others join `scale`. Absent if there are several.
Expr without_scales(const Expr& side, const std::string& index, std::int64_t least_period, Expr& scale) {
  const auto is_slow = [&](const Expr& factor) { return period_along(factor, index) % least_period == 0; };
  auto [factors, divisors, negated] = factors_of(side);
  const auto fast = std::ranges::find_if_not(factors, is_slow);
  if (negated || fast == factors.end()) return {};
  const Expr found = std::move(*fast);
  factors.erase(fast);
  if (!std::ranges::all_of(factors, is_slow) || !std::ranges::all_of(divisors, is_slow)) return {};
  for (const Expr& factor : factors) scale = scale ? scale * factor : factor;
  for (const Expr& divisor : divisors) scale = binary(Op::div, scale ? scale : constant(side->type, 1), divisor);
  return before_widening(found);
}

}  // namespace

bool holds_exactly(Type to, Type from) {
  return to == from || ((to == Type::f16 || to == Type::bf16) && bytes_of(from) == 1 && from != Type::boolean);
}

std::int64_t period_along(const Expr& expr, const std::string& index) {
  if (const std::int64_t divisor = divisor_of(expr, index)) return divisor;
  std::int64_t period = expr->op == Op::variable && expr->name == index ? 1 : 0;
  for (const Expr& arg : expr->args) period = std::gcd(period, period_along(arg, index));
  return period;
}

Expr per_period(const Expr& expr, const std::string& index, std::int64_t period) {
  if (period == 1) return expr;
  const auto with = [&](const Expr& quotient) {
    return rewrite(expr, [&](const Expr& node) { return divisor_of(node, index) == period ? quotient : node; });
  };
  return mentions(with(constant(Type::i64, 0)), index) ? Expr() : with(variable(index));
}

ScaledProduct unscaled(const Product& product, const Target& target) {
  const Type own = product.a->type;
  const Type sum = product.sum->type;
  const bool widens = is_gpu(target) && is_float(own) && own == product.b->type && wide(own) == sum &&
                      std::ranges::count(target.atoms, own, &Atom::operand) == 0;
  return widens ? ScaledProduct{cast(sum, product.a), cast(sum, product.b)} : ScaledProduct{product.a, product.b};
}

ScaledProduct narrowed(const Product& product, const std::string& index, const Target& target) {
  constexpr std::int64_t shortest_step = 32;
  const Type sum = product.sum->type;
  Expr scale;
  const Expr a = without_scales(product.a, index, shortest_step, scale);
  const Expr b = without_scales(product.b, index, shortest_step, scale);
  if (!a || !b) return unscaled(product, target);
  for (const Type type : {a->type, b->type, Type::f16}) {
    // A step's sum of bytes cannot overflow an `i32`.
    const bool sums_alike = wide(type) == sum || (type == Type::i8 && sum == Type::f32);
    const bool is_offered = std::ranges::count(target.atoms, type, &Atom::operand) > 0;
    if (!is_narrow(type) || !sums_alike || !is_offered) continue;
    if (!holds_exactly(type, a->type) || !holds_exactly(type, b->type)) continue;
    const auto converted = [&](const Expr& factor) {
      return factor->type == type ? factor : cast(type, cast(Type::f32, factor));
    };
    return {converted(a), converted(b), scale || wide(type) == sum ? scale : constant(sum, 1)};
  }
  return unscaled(product, target);
}

}  // namespace warploom
