#include "frontend/language/syntax.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "frontend/language/numbers.h"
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
    if (in_.accept("<")) in_.list_until(">", [&] { type_parameters_.push_back(type_parameter()); });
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
    result.has_ellipsis = has_ellipsis_;
    in_signature_ = false;
    result.body = body();
    result.type_parameters = std::move(type_parameters_);
    result.names = std::move(names_);
    result.called = std::move(called_);
    return result;
  }

  ast::Formula formula() {
    in_signature_ = false;
    const bool is_constant = in_.take().text == "const";
    ast::Formula result = {.span = in_.here()};
    result.name = name("a name");
    if (!is_constant) {
      in_.expect("(", "a function is 'fn twice(x) = 2 * x'");
      in_.list_until(")", [&] { result.parameters.push_back(new_name(result.parameters)); });
    }
    in_.expect("=", is_constant ? "a constant is 'const EPS = 1e-6'" : "a function is 'fn twice(x) = 2 * x'");
    result.value = right_side();
    in_.end_statement();
    return result;
  }

 private:
  std::string new_name(const std::vector<std::string>& earlier) {
    if (std::ranges::count(earlier, in_.peek().text) > 0) {
      throw Error(in_.here(), fmt::format("'{}' is declared twice", in_.peek().text), "rename one");
    }
    return name("a name");
  }

  std::string type_parameter() {
    if (element_named(in_.peek().text)) in_.expected("a name for a type", "write 'kernel f<T>(x: T[N])'");
    return new_name(type_parameters_);
  }

  Term ellipsis() {
    if (!in_signature_ && !has_ellipsis_) {
      throw Error(in_.here(), "no parameter has '...' in its shape, so this stands for no axes",
                  "declare one in a kernel as 'x: f32[..., C]'");
    }
    has_ellipsis_ = true;
    Term result = {.kind = Kind::ellipsis, .span = in_.here()};
    in_.take();
    return result;
  }

  Term subscript() { return in_.at("...") ? ellipsis() : expression(); }

  std::string name(const std::string& wanted) {
    if (std::ranges::find(keywords, in_.peek().text) != keywords.end()) {
      in_.expected(wanted, fmt::format("'{}' is a keyword, so it cannot be a name", in_.peek().text));
    }
    return *names_.insert(in_.take_name(wanted)).first;
  }

  ast::Declaration declaration() {
    ast::Declaration result = {.span = in_.here()};
    result.name = name("a name");
    in_.expect(":", fmt::format("give it a type, as in '{}: f32[N]'", result.name));
    result.type = in_.peek().text;
    if (!is_storable(result.type) && std::ranges::count(type_parameters_, result.type) == 0) {
      in_.expected("a type", fmt::format("the types are {}", storable_types));
    }
    in_.take();
    result.bracketed = in_.accept("[");
    if (result.bracketed) in_.list_until("]", [&] { result.shape.push_back(subscript()); });
    if (std::ranges::count(result.shape, Kind::ellipsis, &Term::kind) > 1) {
      throw Error(result.span, fmt::format("'{}' has '...' twice", result.name), "name the axes of one of them");
    }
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
    if (starts_while()) {
      in_.take();
      return {ast::While{expression(), body()}, span};
    }
    if (in_.at("break") && (in_.at(Token::Kind::newline, 1) || in_.at(";", 1) || in_.at("}", 1))) {
      in_.take();
      return {ast::Break{}, span};
    }
    if (in_.at("let") && in_.at(",", 2)) return {invocation(), span};
    if (in_.at(Token::Kind::name) && !in_.at("let") && (in_.at(",", 1) || in_.at("(", 1))) return {invocation(), span};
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

  /// `while` is no keyword, so it may also be the name that a statement assigns to.
  bool starts_while() const {
    const bool updates = in_.at("+=", 1) || in_.at("-=", 1) || in_.at("*=", 1) ||
                         ((in_.at("max", 1) || in_.at("min", 1)) && in_.at("=", 2));
    return in_.at("while") && !updates && !in_.at("=", 1) && !in_.at("[", 1) && !in_.at(",", 1);
  }

  ast::Invocation invocation() {
    ast::Invocation result = {.defines = in_.accept("let")};
    if (!in_.at("(", 1)) {
      do {
        Term& named = result.targets.emplace_back(Term{.span = in_.here()});
        named.text = name("a name");
      } while (in_.accept(","));
      in_.expect("=", "several names take the results of a kernel: 'let a, b = f(x)'");
    }
    result.call = right_side();
    if (result.call.kind != Kind::call) {
      throw Error(result.call.span, "expected a call of a kernel", "assign one value a statement: 'y[i] = ...'");
    }
    if (in_.at("=")) in_.expected("the end of the statement", "arrays take square brackets: 'y[i] = ...'");
    return result;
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
    in_.list_until("]", [&] { adopt(result, in_.at("in", 1) ? range() : subscript()); });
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
    if (in_.at("-") || in_.at("+") || in_.at("~")) return prefixed(sign);
    if (in_.accept("(")) {
      Term inner = expression();
      in_.expect(")", in_.at("for") ? "name the reduction, as in 'sum(x[k] for k)'" : "a '(' is still open");
      return inner;
    }
    if (auto constant = literal()) return std::move(*constant);
    Term result = {.span = in_.here()};
    result.text = name("a value");
    if (in_.accept("(")) {
      called_.insert(result.text);
      arguments(result);
    } else if (in_.accept("[")) {
      result.kind = Kind::element;
      in_.list_until("]", [&] { adopt(result, subscript()); });
      if (in_.at("[")) in_.expected("an operator", "subscripts share one pair of brackets: 'x[i, j]'");
    }
    return result;
  }

  std::optional<Term> literal() {
    Term result = {.kind = Kind::real, .span = in_.here()};
    if (in_.at(Token::Kind::integer)) {
      result.kind = Kind::integer;
      result.integer = in_.take_bits();
    } else if (in_.at("true") || in_.at("false")) {
      result.kind = Kind::boolean;
      result.integer = in_.take().text == "true" ? 1 : 0;
    } else if (in_.at(Token::Kind::real)) {
      result.real = in_.take_real();
    } else if (in_.at(Token::Kind::imaginary)) {
      result.kind = Kind::imaginary;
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
    const auto index = [&] { return in_.at("...") ? ellipsis() : range(); };
    in_.list_until(")", [&] {
      adopt(call, call.kind == Kind::reduction ? index() : expression());
      while ((call.kind == Kind::reduction || call.args.size() == 1) && in_.accept("for")) {
        call.kind = Kind::reduction;
        adopt(call, index());
      }
    });
  }

  Cursor& in_;
  int block_depth_ = 0;
  int expression_depth_ = 0;
  bool in_signature_ = true;
  bool has_ellipsis_ = false;
  std::vector<std::string> type_parameters_;
  std::set<std::string> names_;
  std::set<std::string> called_;
};

}  // namespace

ast::Function read_function(Cursor& cursor) { return Parser(cursor).function(); }

ast::Formula read_formula(Cursor& cursor) { return Parser(cursor).formula(); }

}  // namespace warploom::frontend
