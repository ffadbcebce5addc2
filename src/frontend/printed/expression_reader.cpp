#include "frontend/printed/expression_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "frontend/limits.h"
#include "ir/environment.h"
#include "ir/number.h"

namespace warploom::frontend {

Expr ExpressionReader::typed(const Operand& operand, Type context) {
  if (!operand.unmarked) return operand.expr;
  const bool real = is_float(operand.expr->type);
  if (context == Type::none && !real) return operand.expr->integer;
  const Type type = context == Type::none ? Type::f32 : context;
  if (is_float(type)) {
    const double value = real ? operand.expr->real : static_cast<double>(operand.expr->integer);
    return real_constant(type, type == Type::f64 ? value : round_to(Type::f32, value));
  }
  if (real || !is_integer(type) || wrap_to(type, operand.expr->integer) != operand.expr->integer) {
    throw Error(operand.span, fmt::format("this number is not a value of type {}", name_of(type)),
                "printed IR converts nothing by itself; write the cast");
  }
  return constant(type, operand.expr->integer);
}

ExpressionReader::Operand ExpressionReader::build(ExprNode node, const std::vector<Operand>& args, Type context,
                                                  const SourceSpan& span) {
  int height = 1;
  for (const Operand& arg : args) {
    node.args.push_back(typed(arg, context));
    height = std::max(height, arg.height + 1);
  }
  if (height > limits::printed_expression_depth) refuse_depth(span, limits::printed_expression_depth);
  return {Expr(std::move(node)), false, height, span};
}

ExpressionReader::Operand ExpressionReader::pair_up(Op op, const Operand& a, const Operand& b, const SourceSpan& span) {
  const Operand& other = a.unmarked ? b : a;
  const Type context = other.unmarked ? Type::none : other.expr->type;
  return build({.op = op, .type = is_comparison(op) ? Type::boolean : typed(a, context)->type}, {a, b}, context, span);
}

Expr ExpressionReader::expression(Type context) { return typed(conditional(), context); }

std::vector<Expr> ExpressionReader::indices() {
  std::vector<Expr> result;
  in_.list_until("]", [&] { result.push_back(expression(index_type)); });
  return result;
}

Expr ExpressionReader::element() { return access(Op::load).expr; }

Expr ExpressionReader::element_address() {
  in_.expect("&");
  return access(Op::address).expr;
}

Type ExpressionReader::type() {
  const auto named = type_named(in_.peek().text);
  if (!named) in_.expected("a type");
  in_.take();
  return *named;
}

std::int64_t ExpressionReader::signed_integer() { return in_.take_integer(in_.accept("-")); }

Type ExpressionReader::type_of(const std::string& name, Type assumed, const SourceSpan& span) {
  if (lenient) types_.try_emplace(name, assumed);
  const auto found = types_.find(name);
  if (found == types_.end()) throw Error(span, fmt::format("unknown name '{}'", name), "declare it before this line");
  return found->second;
}

std::vector<ExpressionReader::Operand> ExpressionReader::list(std::string_view closer) {
  std::vector<Operand> items;
  in_.list_until(closer, [&] { items.push_back(conditional()); });
  return items;
}

ExpressionReader::Operand ExpressionReader::conditional() {
  Operand then = operation(Precedence::disjunction);
  const SourceSpan span = in_.here();
  if (!in_.accept("if")) return then;
  const Cursor::Nesting nesting(in_, depth_, limits::printed_expression_depth);
  Operand condition = operation(Precedence::disjunction);
  condition = {typed(condition, Type::none), false, condition.height};
  in_.expect("else");
  const Operand otherwise = conditional();
  const Operand& other = then.unmarked ? otherwise : then;
  const Type context = other.unmarked ? Type::none : other.expr->type;
  return build({.op = Op::select, .type = typed(then, context)->type}, {condition, then, otherwise}, context, span);
}

ExpressionReader::Operand ExpressionReader::operation(Precedence loosest) {
  const Cursor::Nesting nesting(in_, depth_, limits::printed_expression_depth);
  Operand left = operand();
  for (Precedence found = precedence_of(in_.peek().text); found >= loosest; found = precedence_of(in_.peek().text)) {
    const SourceSpan span = in_.here();
    const std::string_view symbol = in_.take().text;
    Operand right = operation(tighter(found));
    if (swaps_operands(symbol)) std::swap(left, right);
    left = pair_up(operator_named(symbol), left, right, span);
  }
  return left;
}

ExpressionReader::Operand ExpressionReader::operand() {
  const SourceSpan span = in_.here();
  const std::size_t first = in_.at("-") ? 1 : 0;
  if (in_.at(Token::Kind::integer, first) || in_.at(Token::Kind::real, first) || in_.at("inf", first) ||
      in_.at("nan", first)) {
    return literal();
  }
  if (in_.at("true") || in_.at("false")) return {boolean(in_.take().text == "true")};
  if (in_.at("not") || in_.at("-")) {
    const Op op = in_.take().text == "not" ? Op::logical_not : Op::negate;
    const Operand inner = operation(op == Op::negate ? Precedence::sign : Precedence::negation);
    return build({.op = op, .type = typed(inner, Type::none)->type}, {inner}, Type::none, span);
  }
  if (in_.accept("(")) {
    Operand inner = conditional();
    in_.expect(")");
    return inner;
  }
  if (in_.accept("&")) return access(Op::address);
  if (in_.accept("@")) return primitive();
  if (in_.at("[", 1)) return access(Op::load);
  if (in_.at("(", 1)) return function();
  const std::string name = in_.take_name("a value");
  return {variable(name, type_of(name, index_type, span))};
}

ExpressionReader::Operand ExpressionReader::literal() {
  Operand result = {.unmarked = true, .span = in_.here()};
  const bool negative = in_.accept("-");
  if (in_.at(Token::Kind::integer)) {
    result.expr = constant(Type::i64, in_.take_integer(negative));
  } else {
    double value = std::numeric_limits<double>::quiet_NaN();
    if (!in_.accept("nan")) value = in_.accept("inf") ? std::numeric_limits<double>::infinity() : in_.take_real();
    result.expr = real_constant(Type::f64, negative ? -value : value);
  }
  if (in_.accept(":")) result = {typed(result, type())};
  return result;
}

ExpressionReader::Operand ExpressionReader::access(Op op) {
  const SourceSpan span = in_.here();
  const std::string name = in_.take_name("a buffer");
  const Type element_type = type_of(name, Type::f32, span);
  in_.expect("[", "in printed IR every buffer takes brackets, even with no subscripts");
  return build({.op = op, .type = element_type, .name = name}, list("]"), index_type, span);
}

ExpressionReader::Operand ExpressionReader::primitive() {
  const SourceSpan span = in_.here();
  ExprNode node = {.op = Op::call, .name = in_.take_name("a primitive")};
  if (in_.accept("<")) in_.list_until(">", [&] { node.constants.push_back(signed_integer()); });
  in_.expect("(");
  const std::vector<Operand> args = list(")");
  if (in_.accept(":")) node.type = type();
  return build(std::move(node), args, Type::none, span);
}

ExpressionReader::Operand ExpressionReader::function() {
  const SourceSpan span = in_.here();
  const std::string name = in_.take_name("a function");
  auto cast_to = type_named(name);
  const Op op = cast_to ? Op::cast : op_named(name).value_or(Op::constant);
  if (!cast_to && op != Op::bitcast && op != Op::fma && !is_unary(op) && !is_binary(op)) {
    throw Error(span, fmt::format("unknown function '{}'", name), "a device primitive starts with '@'");
  }
  in_.expect("(");
  if (op == Op::bitcast) {
    cast_to = type();
    in_.expect(",");
  }
  const std::vector<Operand> args = list(")");
  if (const std::size_t count = operand_count(op); args.size() != count) {
    throw Error(span, fmt::format("'{}' takes {} argument{}", name, count, count == 1 ? "" : "s"));
  }
  if (is_binary(op)) return pair_up(op, args[0], args[1], span);
  return build({.op = op, .type = cast_to.value_or(typed(args[0], Type::none)->type)}, args, Type::none, span);
}

}  // namespace warploom::frontend
