#include "frontend/language/numbers.h"

#include <algorithm>
#include <cmath>

#include "frontend/language/unsigned.h"

namespace warploom::frontend {
namespace {

Expr literal_of(Type type, double value) {
  return real_constant(type, type == Type::f64 ? value : static_cast<double>(static_cast<float>(value)));
}

bool is_zero(const Expr& expr) {
  return expr->op == Op::constant && expr->integer == 0 && expr->real == 0 && !std::signbit(expr->real);
}

bool is_bitwise(Op op) { return op >= Op::bit_and && op <= Op::shift_right; }

}  // namespace

std::optional<Element> element_named(std::string_view name) {
  if (name == "c64" || name == "c128") return Element{name == "c64" ? Type::f32 : Type::f64, true};
  const auto type = type_named(name);
  return type >= Type::boolean ? std::optional(Element{*type}) : std::nullopt;
}

bool is_storable(std::string_view name) { return element_named(name) && name != "tf32"; }

std::string_view element_name(Element element) {
  if (!element.complex) return name_of(element.type);
  return element.type == Type::f64 ? "c128" : "c64";
}

Type widened(Type type) { return has_unsigned_arithmetic(type) ? type : wide(type); }

Type carried(Type type) { return type == Type::boolean ? Type::i32 : wide(type); }

Expr convert(Type type, const Value& value) {
  Expr expr = value.literal && is_float(type) ? literal_of(wide(type), value.expr->real) : value.expr;
  if (expr->type == type) return expr;
  if (is_zero(expr)) return constant(type, 0);
  if (type == Type::boolean) return binary(Op::not_equal, expr, 0);
  return cast(type, type == wide(type) || expr->type == Type::u64 ? expr : cast(carried(expr->type), expr));
}

Expr Numbers::alone(const Value& value) const { return value.literal ? convert(real_, value) : value.expr; }

Expr Numbers::beside(const Value& value, Type other) const {
  return value.literal && is_float(other) ? convert(wide(other), value) : alone(value);
}

std::pair<Expr, Expr> Numbers::settle(const Value& a, const Value& b) const {
  if (a.literal && b.literal) return {alone(a), alone(b)};
  return {beside(a, b.expr->type), beside(b, a.expr->type)};
}

Value Numbers::apply(Op op, const Value& operand) const {
  if (op == Op::negate && operand.literal) return {real_constant(Type::f64, -operand.expr->real), true};
  const Expr value = alone(operand);
  if (is_float(value->type)) return {unary(op, value)};
  if (has_unsigned_arithmetic(value->type)) {
    if (op == Op::negate) return {unsigned_operation(Op::sub, constant(value->type, 0), value)};
    const bool keeps_it = op == Op::floor || op == Op::ceil || op == Op::round || op == Op::abs || op == Op::relu;
    return {keeps_it ? value : unary(op, cast(real_, value))};
  }
  const Expr integer = cast(carried(value->type), value);
  if (op == Op::floor || op == Op::ceil || op == Op::round) return {integer};
  return {unary(op, op == Op::negate || op == Op::abs || op == Op::relu ? integer : cast(real_, integer))};
}

Expr Numbers::apply(Op op, const Value& a, const Value& b, const SourceSpan& span) const {
  const auto [left, right] = settle(a, b);
  const Type widest = std::max(left->type, right->type);
  if (is_bitwise(op) && is_float(widest)) {
    throw Error(span, "this operator takes integers, not floats", "cast with 'i32(...)'; a power is 'pow(a, b)'");
  }
  const bool shifts = op == Op::shift_left || op == Op::shift_right;
  if (const auto own = shifts ? unsigned_type(left, left) : unsigned_type(left, right);
      own && op != Op::div && op != Op::pow) {
    return unsigned_operation(op, cast(*own, left), cast(*own, right));
  }
  const Type type = (op == Op::div || op == Op::pow) && !is_float(widest) ? real_ : carried(widest);
  const Expr result = binary(op, cast(type, left), cast(type, right));
  const bool logical = widest == Type::boolean && op >= Op::bit_and && op <= Op::bit_xor;
  return logical ? convert(Type::boolean, {result}) : result;
}

Expr Numbers::choose(const Expr& condition, const Value& then, const Value& otherwise) const {
  const auto [first, second] = settle(then, otherwise);
  if (const auto own = unsigned_type(first, second)) return select(condition, cast(*own, first), cast(*own, second));
  // A zero takes the other arm's own type, so that a padded or masked factor can still run on narrow matrix units.
  const auto fits = [](const Expr& zero, Type type) { return is_zero(zero) && zero->type <= wide(type); };
  if (fits(second, first->type)) return select(condition, first, constant(first->type, 0));
  if (fits(first, second->type)) return select(condition, constant(second->type, 0), second);
  return select(condition, first, second);
}

}  // namespace warploom::frontend
