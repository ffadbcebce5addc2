#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "ir/error.h"
#include "ir/evaluate.h"
#include "ir/number.h"

namespace warploom {
namespace {

/// In the order of `Op`.
constexpr auto op_names = std::to_array<std::string_view>(
    {"constant",    "variable", "load",  "address",   "call",    "cast",       "bitcast",     "select",
     "fma",         "add",      "sub",   "mul",       "div",     "floor_div",  "floor_mod",   "udiv",
     "umod",        "min",      "max",   "pow",       "bit_and", "bit_or",     "bit_xor",     "shift_left",
     "shift_right", "philox",   "equal", "not_equal", "less",    "less_equal", "logical_and", "logical_or",
     "logical_not", "negate",   "abs",   "exp",       "exp2",    "expm1",      "log",         "log2",
     "log10",       "log1p",    "sqrt",  "rsqrt",     "tanh",    "erf",        "sin",         "cos",
     "atan",        "floor",    "ceil",  "round",     "relu",    "sigmoid",    "silu",        "gelu",
     "gelu_tanh"});
static_assert(op_names.size() == static_cast<std::size_t>(Op::gelu_tanh) + 1);

std::size_t hash_of(const ExprNode& node) {
  std::size_t hash = std::hash<std::string>()(node.name);
  const auto mix = [&](std::size_t value) { hash = (hash ^ value) * 0x100000001B3ULL + (hash >> 29U); };
  mix(static_cast<std::size_t>(node.op) * 32 + static_cast<std::size_t>(node.type));
  mix(static_cast<std::size_t>(node.integer) ^ std::bit_cast<std::uint64_t>(node.real));
  for (const Expr& arg : node.args) mix(arg->hash);
  return hash;
}

/// `a op b` where one operand is a constant that decides the result or leaves the other operand alone.
Expr fold_one_constant(Op op, const Expr& a, const Expr& b) {
  const auto x = as_integer(a);
  const auto y = as_integer(b);
  switch (op) {
    case Op::add:
    case Op::bit_xor:
    case Op::logical_or:
      if (x == 0) return b;
      if (op == Op::logical_or && x) return a;
      return y == 0 ? a : Expr();
    case Op::sub: return y == 0 ? a : Expr();
    case Op::mul:
    case Op::logical_and:
      if (x == 1) return b;
      if (op == Op::logical_and && x) return a;
      return y == 1 ? a : Expr();
    case Op::floor_div:
    case Op::udiv: return y == 1 ? a : Expr();
    default: return {};
  }
}

}  // namespace

std::string_view name_of(Op op) { return op_names.at(static_cast<std::size_t>(op)); }

std::optional<Op> op_named(std::string_view name) {
  const auto* found = std::ranges::find(op_names, name);
  return found == op_names.end() ? std::nullopt : std::optional(static_cast<Op>(found - op_names.begin()));
}

Expr::Expr(std::int64_t value) : Expr(constant(std::in_range<std::int32_t>(value) ? Type::i32 : Type::i64, value)) {}

Expr::Expr(ExprNode node) {
  node.hash = hash_of(node);
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

bool operator==(const Expr& a, const Expr& b) {
  if (a.node_ == b.node_) return true;
  return a && b && a->hash == b->hash && a->op == b->op && a->type == b->type && a->name == b->name &&
         a->integer == b->integer && std::bit_cast<std::uint64_t>(a->real) == std::bit_cast<std::uint64_t>(b->real) &&
         a->constants == b->constants && a->args == b->args;
}

Expr constant(Type type, std::int64_t value) {
  return is_float(type) ? real_constant(type, static_cast<double>(value)) : Expr({.type = type, .integer = value});
}

Expr real_constant(Type type, double value) { return Expr({.type = type, .real = value}); }

Expr boolean(bool value) { return constant(Type::boolean, value ? 1 : 0); }

Expr variable(std::string name, Type type) { return Expr({.op = Op::variable, .type = type, .name = std::move(name)}); }

Expr load(std::string buffer, Type type, std::vector<Expr> subscripts) {
  return Expr({.op = Op::load, .type = type, .args = std::move(subscripts), .name = std::move(buffer)});
}

Expr address(std::string buffer, Type type, std::vector<Expr> subscripts) {
  return Expr({.op = Op::address, .type = type, .args = std::move(subscripts), .name = std::move(buffer)});
}

Expr call(std::string primitive, Type result, std::vector<Expr> args, std::vector<std::int64_t> constants) {
  return Expr({.op = Op::call,
               .type = result,
               .args = std::move(args),
               .name = std::move(primitive),
               .constants = std::move(constants)});
}

Expr cast(Type type, const Expr& value) {
  if (value->type == type) return value;
  Expr result({.op = Op::cast, .type = type, .args = {value}});
  if (value->op == Op::constant && value->type == Type::f64 && type == Type::f32) {
    const bool fits = std::isinf(value->real) || std::abs(value->real) <= std::numeric_limits<float>::max();
    if (fits) return real_constant(type, static_cast<float>(value->real));
  }
  const auto known = as_integer(value);
  if (!known) return result;
  if (const auto folded = evaluate(result, {})) return constant(type, *folded);
  constexpr std::int64_t exact_in_f32 = 1 << 24;
  if (value->type == Type::u64 && *known < 0) return result;
  const bool exact = *known == 0 || (type == wide(type) && *known >= -exact_in_f32 && *known <= exact_in_f32);
  return exact ? constant(type, *known) : result;
}

Expr bitcast(Type type, const Expr& value) {
  if (is_float(type) == is_float(value->type) && (type == value->type || !is_float(type))) return cast(type, value);
  return Expr({.op = Op::bitcast, .type = type, .args = {value}});
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  const Type type = then->type == otherwise->type ? then->type : wide(std::max(then->type, otherwise->type));
  if (const auto known = as_integer(condition)) return cast(type, *known != 0 ? then : otherwise);
  return Expr({.op = Op::select, .type = type, .args = {condition, cast(type, then), cast(type, otherwise)}});
}

Expr unary(Op op, const Expr& operand) {
  const Type type = wide(operand->type);
  Expr result({.op = op, .type = type, .args = {cast(type, operand)}});
  const auto folded = as_integer(operand) ? evaluate(result, {}) : std::nullopt;
  return folded ? constant(type, *folded) : result;
}

Expr binary(Op op, const Expr& a, const Expr& b) {
  const Type type = wide(std::max(a->type, b->type));
  const Type result = is_comparison(op) ? Type::boolean : type;
  const Expr left = cast(type, a);
  const Expr right = cast(type, b);
  const auto x = as_integer(left);
  const auto y = as_integer(right);
  if (const auto folded = x && y ? apply_to_integers(op, type, *x, *y) : std::nullopt) return constant(result, *folded);
  if (Expr folded = fold_one_constant(op, left, right)) return folded;
  return Expr({.op = op, .type = result, .args = {left, right}});
}

Expr fused_multiply_add(const Expr& a, const Expr& b, const Expr& c) {
  const Type type = wide(std::max({a->type, b->type, c->type}));
  if (!is_float(type)) return cast(type, a) * b + c;
  return Expr({.op = Op::fma, .type = type, .args = {cast(type, a), cast(type, b), cast(type, c)}});
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  if (args == expr->args) return expr;
  ExprNode node = *expr;
  node.args = std::move(args);
  return Expr(std::move(node));
}

std::optional<std::int64_t> as_integer(const Expr& expr) {
  if (!expr || expr->op != Op::constant || is_float(expr->type)) return std::nullopt;
  return expr->integer;
}

Expr identity_of(Op op, Type type) {
  if (op == Op::add) return constant(type, 0);
  if (op == Op::mul) return constant(type, 1);
  if (op != Op::min && op != Op::max) internal_error(std::string(name_of(op)) + " is not a reduction");
  if (is_float(type)) return real_constant(type, (op == Op::min ? 1 : -1) * std::numeric_limits<double>::infinity());
  if (type == Type::boolean) return boolean(op == Op::min);
  if (is_unsigned(type)) return constant(type, op == Op::min ? wrap_to(type, -1) : 0);
  const std::int64_t largest = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * bytes_of(type));
  return constant(type, op == Op::min ? largest : -largest - 1);
}

std::vector<Expr> conjuncts(const Expr& condition) {
  if (!condition || as_integer(condition) == 1) return {};
  if (condition->op != Op::logical_and) return {condition};
  std::vector<Expr> terms = conjuncts(condition->args[0]);
  std::ranges::copy(conjuncts(condition->args[1]), std::back_inserter(terms));
  return terms;
}

Expr all_of(const std::vector<Expr>& conditions) {
  Expr result = boolean(true);
  for (const Expr& condition : conditions) result = both(result, condition);
  return result;
}

}  // namespace warploom
