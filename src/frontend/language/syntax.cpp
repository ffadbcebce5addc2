#include "frontend/language/syntax.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "frontend/limits.h"
#include "frontend/operators.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;
using enum Precedence;

constexpr auto keywords = std::to_array<std::string_view>(
    {"kernel", "let", "var", "for", "in", "if", "else", "and", "or", "not", "inf", "nan", "true", "false"});

void adopt(Term& parent, Term child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > limits::expression_depth) refuse_depth(parent.span, limits::expression_depth);
  // These repeat their operands, so nesting them grows a program exponentially.
  const bool repeats = parent.text == "pad" || parent.text == "argmax" || parent.text == "argmin";
  parent.weight += child.weight * (repeats && parent.kind != Kind::element ? 4 : 1);
  if (parent.weight > limits::nodes) refuse_size(parent.span);
  parent.args.push_back(std::move(child));
}

class Parser {
 public:
  explicit Parser(Cursor& cursor) : in_(cursor) {}

  ast::Function function() {
    in_.expect("kernel", "a file holds kernels, such as 'kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }'");
    ast::Function result = {.span = in_.here()};
    result.name = name("the kernel's name");
    in_.expect("(", "the parameters go in round brackets");
    in_.list_until(")", [&] {
      const bool inout = in_.at(Token::Kind::name, 1) && in_.accept("inout");
      result.parameters.push_back(declaration());
      result.parameters.back().inout = inout;
    });
    in_.skip_newlines();
    if (in_.accept("->")) {
      in_.skip_newlines();
      in_.expect("(", "results are named and go in round brackets: '-> (y: f32[N])'");
      in_.list_until(")", [&] { result.results.push_back(declaration()); });
    }
    result.body = body();
    return result;
  }

 private:
  std::string name(const std::string& wanted) {
    if (std::ranges::find(keywords, in_.peek().text) != keywords.end()) {
      in_.expected(wanted, fmt::format("'{}' is a keyword, so it cannot be a name", in_.peek().text));
    }
    return in_.take_name(wanted);
  }

  ast::Declaration declaration() {
    ast::Declaration result = {.span = in_.here()};
    result.name = name("a name");
    in_.expect(":", fmt::format("give it a type, as in '{}: f32[N]'", result.name));
    const auto type = type_named(in_.peek().text);
    if (!type || *type < Type::boolean || *type == Type::tf32) {
      in_.expected("a type", "the types are f64 f32 f16 bf16 f8e4m3 f8e5m2 i64 i32 i8 u8 bool");
    }
    in_.take();
    result.type = *type;
    result.bracketed = in_.accept("[");
    if (result.bracketed) in_.list_until("]", [&] { result.shape.push_back(expression()); });
    if (result.shape.size() > limits::rank) {
      throw Error(result.span, fmt::format("'{}' has more axes than the limit of {}", result.name, limits::rank),
                  "merge some of them");
    }
    return result;
  }

  ast::Body body() {
    ast::Body result;
    in_.braced([&] { result.push_back(statement()); });
    return result;
  }

  ast::Statement statement() {
    const Cursor::Nesting nesting(in_, block_depth_, limits::block_depth);
    const SourceSpan span = in_.here();
    if (in_.accept("for")) return {loop(), span};
    if (in_.accept("if")) return {branch(), span};
    if (in_.accept("var")) {
      ast::Variable variable = {declaration()};
      if (in_.accept("=")) variable.value = right_side();
      return {std::move(variable), span};
    }
    if (in_.accept("let")) {
      Term defined = target("a name");
      in_.expect("=", "a 'let' takes its type from its value: write 'let a = f32(...)'");
      return {ast::Definition{std::move(defined), right_side()}, span};
    }
    if (in_.at("kernel")) in_.expected("a statement", "the kernel above may lack its closing '}'");
    if (in_.at("return") && in_.peek(1).kind == Token::Kind::name && !in_.at("=", 2)) {
      in_.expected("a statement", "name the results after '->', and assign to their elements: 'y[i] = ...'");
    }
    return {assignment(), span};
  }

  ast::Loop loop() {
    ast::Loop result = {range()};
    if (result.range.args.empty()) in_.expected("'in'", "a loop states its range: 'for i in 0..N { }'");
    if (in_.accept("@")) std::tie(result.level, result.width) = in_.take_binding();
    result.body = body();
    return result;
  }

  ast::Branch branch() {
    ast::Branch result = {expression()};
    result.then = body();
    if (in_.at(Token::Kind::newline) && in_.at("else", 1)) in_.take();
    if (!in_.accept("else")) return result;
    if (in_.at("if")) {
      result.otherwise.push_back(statement());
    } else {
      result.otherwise = body();
    }
    return result;
  }

  ast::Assignment assignment() {
    ast::Assignment result = {target("a statement")};
    const SourceSpan span = in_.here();
    const std::string_view symbol = in_.peek().text;
    if (in_.accept("+=") || in_.accept("-=")) {
      result.combine = Op::add;
    } else if (in_.accept("*=")) {
      result.combine = Op::mul;
    } else if ((in_.at("max") || in_.at("min")) && in_.at("=", 1)) {
      result.combine = op_named(in_.take().text);
      in_.take();
    } else {
      in_.expect("=", "a statement assigns with '=', '+=', '-=', '*=', 'max=' or 'min='");
    }
    result.value = right_side();
    if (symbol == "-=") {
      Term negated = {.kind = Kind::unary, .text = "-", .span = span};
      adopt(negated, std::move(result.value));
      result.value = std::move(negated);
    }
    return result;
  }

  Term right_side() {
    in_.skip_newlines();
    return expression();
  }

  Term target(const std::string& wanted) {
    Term result = {.span = in_.here()};
    result.text = name(wanted);
    if (!in_.accept("[")) return result;
    result.kind = Kind::element;
    in_.list_until("]", [&] { adopt(result, in_.at("in", 1) ? range() : expression()); });
    return result;
  }

  Term range() {
    Term result = {.kind = Kind::range, .span = in_.here()};
    result.text = name("an index");
    if (!in_.accept("in")) return result;
    adopt(result, operation(disjunction));
    in_.expect("..", "a range is 'first..end', and leaves 'end' out");
    adopt(result, operation(disjunction));
    if (in_.accept("step")) adopt(result, operation(disjunction));
    return result;
  }

  Term expression() {
    Term value = operation(disjunction);
    if (!in_.at("if")) return value;
    const Cursor::Nesting nesting(in_, expression_depth_, limits::expression_depth);
    Term result = {.kind = Kind::conditional, .span = in_.here()};
    in_.take();
    adopt(result, operation(disjunction));
    adopt(result, std::move(value));
    in_.expect("else", "a conditional value is 'a if condition else b'");
    adopt(result, right_side());
    return result;
  }

  /// Takes the operator at the cursor, as a node that has no operands yet.
  Term operator_node(Kind kind) {
    Term result = {.kind = kind, .span = in_.here()};
    result.text = in_.take().text;
    in_.skip_newlines();
    return result;
  }

  Term prefixed(Precedence operand) {
    Term result = operator_node(Kind::unary);
    adopt(result, operation(operand));
    return result;
  }

  /// An expression whose operators bind at least as tightly as `loosest`.
  Term operation(Precedence loosest) {
    const Cursor::Nesting nesting(in_, expression_depth_, limits::expression_depth);
    Term left = operand(loosest);
    for (Precedence found; (found = precedence_of(in_.peek().text)) >= loosest;) {
      Term node =
          found == comparison ? Term{.kind = Kind::comparison, .span = in_.here()} : operator_node(Kind::binary);
      adopt(node, std::move(left));
      if (found == comparison) {
        while (precedence_of(in_.peek().text) == comparison) adopt(node, prefixed(bit_or));
        if (std::ssize(node.args) > limits::expression_depth) refuse_depth(node.span, limits::expression_depth);
      } else {
        adopt(node, operation(found == power ? sign : tighter(found)));
      }
      left = std::move(node);
    }
    return left;
  }

  Term operand(Precedence loosest) {
    if (in_.at("not") && loosest <= negation) return prefixed(negation);
    if (in_.at("-") || in_.at("+")) return prefixed(sign);
    if (in_.accept("(")) {
      Term inner = expression();
      in_.expect(")", in_.at("for") ? "name the reduction, as in 'sum(x[k] for k)'" : "a '(' is still open");
      return inner;
    }
    if (auto constant = literal()) return std::move(*constant);
    Term result = {.span = in_.here()};
    result.text = name("a value");
    if (in_.accept("(")) {
      arguments(result);
    } else if (in_.accept("[")) {
      result.kind = Kind::element;
      in_.list_until("]", [&] { adopt(result, expression()); });
      if (in_.at("[")) in_.expected("an operator", "subscripts share one pair of brackets: 'x[i, j]'");
    }
    return result;
  }

  std::optional<Term> literal() {
    Term result = {.kind = Kind::real, .span = in_.here()};
    if (in_.at(Token::Kind::integer)) {
      result.kind = Kind::integer;
      result.integer = in_.take_integer();
    } else if (in_.at("true") || in_.at("false")) {
      result.kind = Kind::boolean;
      result.integer = in_.take().text == "true" ? 1 : 0;
    } else if (in_.at(Token::Kind::real)) {
      result.real = in_.take_real();
    } else if (in_.accept("inf")) {
      result.real = std::numeric_limits<double>::infinity();
    } else if (in_.accept("nan")) {
      result.real = std::numeric_limits<double>::quiet_NaN();
    } else {
      return std::nullopt;
    }
    return result;
  }

  void arguments(Term& call) {
    call.kind = Kind::call;
    in_.list_until(")", [&] {
      adopt(call, call.kind == Kind::reduction ? range() : expression());
      while ((call.kind == Kind::reduction || call.args.size() == 1) && in_.accept("for")) {
        call.kind = Kind::reduction;
        adopt(call, range());
      }
    });
  }

  Cursor& in_;
  int block_depth_ = 0;
  int expression_depth_ = 0;
};

}  // namespace

ast::Function read_function(Cursor& cursor) { return Parser(cursor).function(); }

}  // namespace warploom::frontend
