#include "emit/expression.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace warploom {
namespace {

using Operands = std::vector<Code>;

Code applied(std::string_view function, const Operands& operands) {
  std::string list;
  for (const Code& operand : operands) list += (list.empty() ? "" : ", ") + operand.text;
  return {fmt::format("{}({})", function, list)};
}

std::string enclosed(const Code& code, bool needed) { return needed ? "(" + code.text + ")" : code.text; }

Code prefixed(std::string_view sign, const Code& operand) {
  return {std::string(sign) + enclosed(operand, operand.precedence <= Precedence::prefix), Precedence::prefix};
}

/// Besides the parentheses that C++ needs, adds those that readers do: among bit operators, and for `&&` in `||`.
Code infix(const Code& left, std::string_view sign, const Code& right, Precedence level) {
  const bool on_bits = level == Precedence::shift || (level >= Precedence::bit_or && level <= Precedence::bit_and);
  const bool compares = level == Precedence::equality || level == Precedence::relation;
  const auto unclear = [&](Precedence inner) {
    return inner < level || (on_bits && inner != level && inner < Precedence::prefix) ||
           (compares && inner <= Precedence::shift) ||
           (level == Precedence::logical_or && inner == Precedence::logical_and);
  };
  return {fmt::format("{} {} {}", enclosed(left, unclear(left.precedence)), sign,
                      enclosed(right, unclear(right.precedence) || right.precedence == level)),
          level};
}

Code number(std::string text) {
  const Precedence precedence = text.starts_with('-') ? Precedence::prefix : Precedence::primary;
  return {std::move(text), precedence};
}

Code integer_literal(Type type, std::int64_t value) {
  if (type == Type::boolean) return {value != 0 ? "true" : "false"};
  if (type != wide(type)) return applied(type_name(type), {integer_literal(wide(type), value)});
  const std::string suffix = type == Type::i64 ? "LL" : "";
  // C++ has no negative literals, and the most negative number has no positive twin.
  if (value == as_integer(identity_of(Op::max, type))) return {fmt::format("({}{} - 1)", value + 1, suffix)};
  return number(std::to_string(value) + suffix);
}

Code real_literal(Type type, double value) {
  if (type != wide(type)) {
    if (value == 0 && !std::signbit(value)) return {type_name(type) + "{}"};
    return applied(type_name(type), {real_literal(Type::f32, value)});
  }
  if (type == Type::f32) value = static_cast<float>(value);
  if (!std::isfinite(value)) {
    const Code single = number(std::isnan(value) ? "not_a_number()" : value < 0 ? "-infinity()" : "infinity()");
    return type == Type::f32 ? single : applied("f64", {single});
  }
  std::string digits = type == Type::f32 ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return number(type == Type::f32 ? digits + "f" : digits);
}

/// Drops the suffix of a small `i64` literal.
Code bare(const Expr& expr, Code code) {
  const auto value = as_integer(expr);
  const bool small = expr->type == Type::i64 && value && std::in_range<std::int32_t>(*value);
  return small ? number(std::to_string(*value)) : std::move(code);
}

Code converted(Type to, Type from, const Code& value) {
  if (to == from) return value;
  if (is_float(from) && from != wide(from)) return converted(to, Type::f32, applied("f32", {value}));
  if (is_float(from) && is_integer(to)) return applied(fmt::format("saturate<{}>", type_name(to)), {value});
  if (!is_float(to) || to == wide(to) || from == Type::f32) return applied(type_name(to), {value});
  // A narrow float is made from an f32, and the step to that must not round too.
  const Code single =
      bytes_of(from) <= 2 ? applied("f32", {value}) : applied("round_to_odd", {converted(Type::f64, from, value)});
  return applied(type_name(to), {single});
}

std::optional<std::pair<std::string_view, Precedence>> sign_of(Op op) {
  switch (op) {
    case Op::add: return {{"+", Precedence::sum}};
    case Op::sub: return {{"-", Precedence::sum}};
    case Op::mul: return {{"*", Precedence::product}};
    case Op::div: return {{"/", Precedence::product}};
    case Op::bit_and: return {{"&", Precedence::bit_and}};
    case Op::bit_or: return {{"|", Precedence::bit_or}};
    case Op::bit_xor: return {{"^", Precedence::bit_xor}};
    case Op::equal: return {{"==", Precedence::equality}};
    case Op::not_equal: return {{"!=", Precedence::equality}};
    case Op::less: return {{"<", Precedence::relation}};
    case Op::less_equal: return {{"<=", Precedence::relation}};
    case Op::logical_and: return {{"&&", Precedence::logical_and}};
    case Op::logical_or: return {{"||", Precedence::logical_or}};
    default: return std::nullopt;
  }
}

/// The operator as C++ has it, if it does; else the prelude's function of its name.
Code plain_operation(const Expr& expr, const Operands& operands) {
  if (expr->op == Op::logical_not) return prefixed("!", operands[0]);
  if (expr->op == Op::negate) return prefixed("-", operands[0]);
  const auto sign = sign_of(expr->op);
  if (!sign) return applied(name_of(expr->op), operands);
  const Code left = as_integer(expr->args[1]) ? operands[0] : bare(expr->args[0], operands[0]);
  const Code right = bare(expr->args[1], operands[1]);
  if (expr->op == Op::add && expr->args[1]->op == Op::constant && right.precedence == Precedence::prefix) {
    return infix(left, "-", {right.text.substr(1)}, Precedence::sum);
  }
  return infix(left, sign->first, right, sign->second);
}

Code shifted(const Expr& expr, const Operands& operands) {
  const std::int64_t mask = 8 * bytes_of(expr->type) - 1;
  const auto known = as_integer(expr->args[1]);
  const Code count = known ? number(std::to_string(*known & mask))
                           : infix(operands[1], "&", number(std::to_string(mask)), Precedence::bit_and);
  return infix(operands[0], expr->op == Op::shift_left ? "<<" : ">>", count, Precedence::shift);
}

/// Rounding down, a power of two divides by a shift whatever the dividend's sign.
Code divided(const Expr& expr, const Operands& operands) {
  const std::int64_t divisor = as_integer(expr->args[1]).value_or(0);
  const auto bits = static_cast<std::uint64_t>(divisor);
  if (divisor <= 0 || !std::has_single_bit(bits)) return plain_operation(expr, operands);
  if (expr->op == Op::udiv || expr->op == Op::floor_div) {
    return infix(operands[0], ">>", number(std::to_string(std::countr_zero(bits))), Precedence::shift);
  }
  return infix(operands[0], "&", number(std::to_string(divisor - 1)), Precedence::bit_and);
}

Code integer_operation(const Expr& expr, const Operands& operands, bool wraps) {
  const auto wrapping = [&] { return applied(fmt::format("wrapping_{}", name_of(expr->op)), operands); };
  switch (expr->op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::negate: return wraps ? wrapping() : plain_operation(expr, operands);
    case Op::abs: return wrapping();
    case Op::floor:
    case Op::ceil:
    case Op::round: return operands[0];
    case Op::shift_left:
    case Op::shift_right: return shifted(expr, operands);
    case Op::udiv:
    case Op::umod:
    case Op::floor_div:
    case Op::floor_mod: return divided(expr, operands);
    default: return plain_operation(expr, operands);
  }
}

/// The other dialects have a pragma that keeps a product from being fused with a sum. CUDA has only a function.
Code float_product(const Code& a, const Code& b, Dialect dialect) {
  return dialect == Dialect::cuda ? applied("mul", {a, b}) : infix(a, "*", b, Precedence::product);
}

Code approximate_quotient(const Expr& expr, const Operands& operands, Dialect dialect) {
  const Expr& divisor = expr->args[1];
  if (divisor->op != Op::constant) return applied("fast_quotient", operands);
  if (!std::isnormal(static_cast<float>(1 / divisor->real))) return plain_operation(expr, operands);
  return float_product(operands[0], real_literal(Type::f32, 1 / divisor->real), dialect);
}

Code float_operation(const ExpressionPrinter& printer, const Expr& expr, const Operands& operands) {
  const bool fast = printer.approximate && expr->type == Type::f32;
  const auto function = [&](std::string_view name) {
    return applied(std::string(name) + (expr->type == Type::f64 ? "_f64" : ""), operands);
  };
  switch (expr->op) {
    case Op::div: return fast ? approximate_quotient(expr, operands, printer.dialect) : plain_operation(expr, operands);
    case Op::mul: return float_product(operands[0], operands[1], printer.dialect);
    case Op::fma: return applied("multiply_add", operands);
    case Op::add:
    case Op::sub:
    case Op::negate:
    case Op::min:
    case Op::max:
    case Op::relu: return plain_operation(expr, operands);
    case Op::floor_div: return function("floor_quotient");
    case Op::floor_mod: return function("floor_remainder");
    case Op::exp:
    case Op::exp2:
    case Op::expm1:
    case Op::log1p:
    case Op::sqrt:
    case Op::rsqrt:
    case Op::tanh:
    case Op::sigmoid:
    case Op::silu:
    case Op::gelu:
    case Op::gelu_tanh: return function(fmt::format("{}{}", fast ? "fast_" : "", name_of(expr->op)));
    default: return function(name_of(expr->op));
  }
}

/// C++ promotes `bool` to `int` in arithmetic, so such a result is converted back.
Code boolean_operation(const Expr& expr, const Operands& operands) {
  Code code = plain_operation(expr, operands);
  const bool promotes = expr->op == Op::negate || (sign_of(expr->op) && expr->op < Op::equal);
  return promotes ? applied("bool", {code}) : code;
}

Code chosen(const Operands& operands) {
  const auto part = [&](std::size_t at) {
    return enclosed(operands[at], operands[at].precedence == Precedence::select);
  };
  return {fmt::format("{} ? {} : {}", part(0), part(1), operands[2].text), Precedence::select};
}

Code primitive_call(const Expr& expr, const Operands& operands) {
  if (expr->constants.empty()) return applied(expr->name, operands);
  return applied(fmt::format("{}<{}>", expr->name, fmt::join(expr->constants, ", ")), operands);
}

Code element(const ExpressionPrinter& printer, const Expr& expr, const Operands& operands) {
  if (operands.size() > 1) internal_error("an access to " + expr->name + " has more than one subscript");
  const std::string& name = printer.names[expr->name];
  if (operands.empty()) return {printer.scalars.contains(expr->name) ? name : name + "[0]"};
  return {fmt::format("{}[{}]", name, bare(expr->args[0], operands[0]).text)};
}

Code node(const ExpressionPrinter& printer, const Expr& expr, const Operands& operands, bool wraps) {
  switch (expr->op) {
    case Op::constant:
      return is_float(expr->type) ? real_literal(expr->type, expr->real) : integer_literal(expr->type, expr->integer);
    case Op::variable: return {printer.names[expr->name]};
    case Op::load: {
      const Code held = element(printer, expr, operands);
      return expr->type == Type::boolean && !printer.scalars.contains(expr->name) ? applied("bool", {held}) : held;
    }
    case Op::address: return prefixed("&", element(printer, expr, operands));
    case Op::call: return primitive_call(expr, operands);
    case Op::cast: return converted(expr->type, expr->args[0]->type, operands[0]);
    case Op::bitcast: return applied(fmt::format("bit_cast<{}>", type_name(expr->type)), operands);
    case Op::select: return chosen(operands);
    default:
      if (expr->type == Type::boolean) return boolean_operation(expr, operands);
      return is_float(expr->type) ? float_operation(printer, expr, operands) : integer_operation(expr, operands, wraps);
  }
}

}  // namespace

std::string type_name(Type type) { return type == Type::tensor_map ? "TensorMap" : std::string(name_of(type)); }

std::string element_type_name(Type type) { return type_name(type == Type::boolean ? Type::u8 : type); }

std::string ExpressionPrinter::target(const Expr& element) const {
  return text(load(element->name, Type::u8, element->args));
}

Code ExpressionPrinter::code(const Expr& expr, bool to_data) const {
  Operands operands;
  operands.reserve(expr->args.size());
  for (std::size_t position = 0; position < expr->args.size(); ++position) {
    operands.push_back(code(expr->args[position], operand_is_data(expr, position, to_data)));
  }
  const bool is_data = is_data_source(expr, flow) || std::ranges::any_of(operands, &Code::is_data);
  Code result = node(*this, expr, operands, is_data || to_data);
  result.is_data = is_data;
  return result;
}

std::string ExpressionPrinter::text(const Expr& expr, bool to_data) const {
  return bare(expr, code(expr, to_data)).text;
}

}  // namespace warploom
