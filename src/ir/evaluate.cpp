#include "ir/evaluate.h"

#include <algorithm>

#include "ir/number.h"

namespace warploom {
namespace {

std::int64_t wrap(Type type, std::uint64_t bits) { return wrap_to(type, static_cast<std::int64_t>(bits)); }

std::uint64_t floor_quotient(std::int64_t a, std::int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return 0 - static_cast<std::uint64_t>(a);
  return static_cast<std::uint64_t>(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
}

std::optional<std::int64_t> apply_to_integer(Op op, Type type, std::int64_t a) {
  const auto bits = static_cast<std::uint64_t>(a);
  switch (op) {
    case Op::cast: return wrap(type, bits);
    case Op::logical_not: return a == 0 ? 1 : 0;
    case Op::negate: return wrap(type, 0 - bits);
    case Op::abs: return wrap(type, a < 0 ? 0 - bits : bits);
    case Op::relu: return std::max<std::int64_t>(a, 0);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<std::int64_t> apply_to_integers(Op op, Type type, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const std::uint64_t shift = y & (type == Type::i64 ? 63U : 31U);
  switch (op) {
    case Op::add: return wrap(type, x + y);
    case Op::sub: return wrap(type, x - y);
    case Op::mul: return wrap(type, x * y);
    case Op::floor_div:
    case Op::udiv: return wrap(type, floor_quotient(a, b));
    case Op::floor_mod:
    case Op::umod: return b == 0 ? 0 : wrap(type, x - floor_quotient(a, b) * y);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::logical_and:
    case Op::bit_and: return wrap(type, x & y);
    case Op::logical_or:
    case Op::bit_or: return wrap(type, x | y);
    case Op::bit_xor: return wrap(type, x ^ y);
    case Op::shift_left: return wrap(type, x << shift);
    case Op::shift_right: return a >> shift;
    case Op::equal: return a == b ? 1 : 0;
    case Op::not_equal: return a != b ? 1 : 0;
    case Op::less: return a < b ? 1 : 0;
    case Op::less_equal: return a <= b ? 1 : 0;
    default: return std::nullopt;
  }
}

std::optional<std::int64_t> evaluate(const Expr& expr, const Integers& values) {
  if (is_float(expr->type)) return std::nullopt;
  if (expr->op == Op::constant) return expr->integer;
  if (expr->op == Op::variable) {
    const auto found = values.find(expr->name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  if (expr->op == Op::load || expr->op == Op::address || expr->op == Op::call) return std::nullopt;
  const auto first = evaluate(expr->args[0], values);
  if (!first) return std::nullopt;
  if (expr->op == Op::select) return evaluate(expr->args[*first != 0 ? 1 : 2], values);
  if (!is_binary(expr->op)) return apply_to_integer(expr->op, expr->type, *first);
  if (expr->op == (*first == 0 ? Op::logical_and : Op::logical_or)) return first;
  const auto second = evaluate(expr->args[1], values);
  return second ? apply_to_integers(expr->op, expr->args[0]->type, *first, *second) : std::nullopt;
}

}  // namespace warploom
