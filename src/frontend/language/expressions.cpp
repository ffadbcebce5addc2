#include "frontend/language/expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/language/complex.h"
#include "frontend/language/formulas.h"
#include "frontend/language/random.h"
#include "frontend/language/reductions.h"
#include "frontend/language/sorting.h"
#include "frontend/language/unsigned.h"
#include "frontend/operators.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;

std::optional<Op> function_named(const std::string& name) {
  const auto op = op_named(name);
  return op && (*op >= Op::abs || op == Op::pow || op == Op::min || op == Op::max) ? op : std::nullopt;
}

std::vector<std::string> function_names() {
  std::vector<std::string> names = {"pow",     "min",     "max",  "pad",  "uniform", "normal",
                                    "bitcast", "complex", "real", "imag", "conj"};
  for (auto op = static_cast<int>(Op::abs); op <= static_cast<int>(Op::gelu_tanh); ++op) {
    names.emplace_back(name_of(static_cast<Op>(op)));
  }
  std::ranges::copy(library_names(), std::back_inserter(names));
  return names;
}

[[noreturn]] void refuse_function(const Term& call, const Context& context) {
  context.refuse_if_faulty(call.text);
  if (context.definitions->kernels.contains(call.text)) {
    throw Error(call.span, fmt::format("'{}' is a kernel, so a call of it is a whole right side", call.text),
                fmt::format("write 'let t = {}(...)', and then index 't'", call.text));
  }
  if (call.text == "argsort") refuse_argsort(call);
  if (reduction_named(call.text)) {
    throw Error(call.span, fmt::format("'{}' needs the indices to run over", call.text),
                fmt::format("write '{}(x[k] for k)'", call.text));
  }
  std::vector<std::string> known = function_names();
  const std::string hint = fmt::format("arrays take square brackets; the functions are {}", fmt::join(known, " "));
  for (const auto& [name, formula] : context.definitions->functions) known.push_back(name);
  for (const auto& [name, kernel] : context.definitions->kernels) known.push_back(name);
  throw Error(call.span, fmt::format("unknown function '{}'", call.text), suggestion(call.text, known, hint));
}

Expr truth_of(const Value& value) {
  const Expr real = convert(Type::boolean, real_part(value));
  return value.imaginary ? binary(Op::logical_or, real, convert(Type::boolean, imaginary_part(value))) : real;
}

Type signed_type_of(int bytes) {
  return bytes == 1 ? Type::i8 : bytes == 2 ? Type::i16 : bytes == 4 ? Type::i32 : Type::i64;
}

bool shares_variable(const Expr& a, const Expr& b, const Intervals& intervals) {
  return contains(a, [&](const Expr& node) {
    return node->op == Op::variable && !intervals.is_uniform(node) && mentions(b, node->name);
  });
}

class TermElaborator {
 public:
  TermElaborator(Context& context, Block& before) : context_(context), before_(before) {}

  Value value(const Term& term) {
    context_.spend(1, term.span);
    switch (term.kind) {
      case Kind::integer: return {term.integer < 0 ? constant(Type::u64, term.integer) : Expr(term.integer)};
      case Kind::imaginary: return {real_constant(Type::f64, 0), true, real_constant(Type::f64, term.real)};
      case Kind::ellipsis: break;
      case Kind::real: return {real_constant(Type::f64, term.real), true};
      case Kind::boolean: return {boolean(term.integer != 0)};
      case Kind::name:
      case Kind::range: return scalar(term);
      case Kind::element: return element(term, nullptr);
      case Kind::call: return function(term);
      case Kind::unary: return prefix(term);
      case Kind::binary: return infix(term);
      case Kind::comparison: return {comparison(term)};
      case Kind::conditional: return conditional(term);
      case Kind::reduction: return reduction_of(term, context_, before_);
    }
    internal_error("unknown kind of term");
  }

  /// With `inside`, the caller guards the access, and gets the condition for it.
  Value element(const Term& term, Expr* inside) {
    const Symbol array = context_.array_of(term);
    if (array.value.expr) return array.value;
    std::vector<Expr> subscripts;
    for (std::size_t axis = 0; axis < term.args.size(); ++axis) {
      const Expr origin = context_.again(array.axes[axis].begin, term.span);
      const Expr subscript = integer_of(term.args[axis], "a subscript", context_, before_) - origin;
      const Expr valid = context_.intervals.inside(subscript, array.buffer.shape[axis]);
      if (inside != nullptr) {
        *inside = both(*inside, context_.again(valid, term.span));
      } else if (as_integer(valid) != 1) {
        context_.doubts.push_back({subscript, context_.intervals.is_rectangular(subscript)});
      }
      subscripts.push_back(subscript);
    }
    return array.at(std::move(subscripts));
  }

 private:
  Value scalar(const Term& term) {
    if (const Symbol* symbol = context_.scope.find_scalar(term.text)) {
      context_.again(symbol->value.expr, term.span);
      return symbol->value;
    }
    if (context_.scope.find_array(term.text) != nullptr) {
      throw Error(term.span, fmt::format("'{}' is an array, and needs subscripts", term.text),
                  fmt::format("name an element, as in '{}[i]'", term.text));
    }
    const auto& constants = context_.definitions->constants;
    if (constants.contains(term.text)) return expand(constants.at(term.text), term, context_, before_);
    context_.refuse_if_faulty(term.text);
    const std::string hint =
        fmt::format("an index is bound on the left, by a loop, or by a reduction: 'sum(... for {})'", term.text);
    throw Error(term.span, fmt::format("unknown name '{}'", term.text),
                term.text.size() == 1 ? hint : suggestion(term.text, context_.scope.names(), hint));
  }

  Value prefix(const Term& term) {
    if (term.text == "not") return {unary(Op::logical_not, condition_of(term.args[0], context_, before_))};
    Value operand = value(term.args[0]);
    if (term.text == "~") return inverted(operand, term.span);
    if (term.text == "+") return operand;
    Value result = context_.numbers.apply(Op::negate, real_part(operand));
    if (operand.imaginary) result.imaginary = context_.numbers.apply(Op::negate, imaginary_part(operand)).expr;
    return result;
  }

  Value inverted(const Value& operand, const SourceSpan& span) {
    const Type type = operand.expr->type;
    if (type == Type::boolean) return {unary(Op::logical_not, operand.expr)};
    return apply(Op::bit_xor, operand, {has_unsigned_arithmetic(type) ? cast(type, -1) : Expr(-1)}, span);
  }

  Value apply(Op op, Value a, Value b, const SourceSpan& span) {
    if (a.imaginary || b.imaginary) return complex_operation(op, a, b, span, context_, before_);
    if ((op != Op::floor_div && op != Op::floor_mod) || unsigned_type(a.expr, b.expr) != Type::u64) {
      return {context_.numbers.apply(op, a, b, span)};
    }
    a = context_.shared(a, span, before_);
    b = context_.shared(b, span, before_);
    return {context_.again(context_.numbers.apply(op, a, b, span), span)};
  }

  Value choose(const Expr& condition, const Value& then, const Value& otherwise, const SourceSpan& span) {
    const Numbers& numbers = context_.numbers;
    if (!then.imaginary && !otherwise.imaginary) return {numbers.choose(condition, then, otherwise)};
    const Value first = complex_of(real_part(then), imaginary_part(then), numbers);
    const Value second = complex_of(real_part(otherwise), imaginary_part(otherwise), numbers);
    // An integer arm has no say in the type.
    const bool first_decides = !first.literal && is_float(then.expr->type);
    const bool second_decides = !second.literal && is_float(otherwise.expr->type);
    Type type =
        std::max(first_decides ? first.expr->type : Type::none, second_decides ? second.expr->type : Type::none);
    if (type == Type::none) type = numbers.alone(real_part(first))->type;
    const Value a = convert({type, true}, then, span);
    const Value b = convert({type, true}, otherwise, span);
    return {select(condition, a.expr, b.expr), false,
            select(context_.again(condition, span), a.imaginary, b.imaginary)};
  }

  Value infix(const Term& term) {
    if (term.text == "and" || term.text == "or") {
      const Expr left = condition_of(term.args[0], context_, before_);
      const Value right = value_if(term.text == "and" ? left : unary(Op::logical_not, left), term.args[1]);
      return {binary(term.text == "and" ? Op::logical_and : Op::logical_or, left, truth_of(right))};
    }
    const Value left = value(term.args[0]);
    return apply(operator_named(term.text), left, value(term.args[1]), term.span);
  }

  Expr comparison(const Term& term) {
    Expr result = boolean(true);
    Value left = value(term.args[0]);
    for (const Term& link : std::span(term.args).subspan(1)) {
      const Value right = value_if(result, link.args[0]);
      const bool swapped = swaps_operands(link.text);
      result = both(result,
                    apply(operator_named(link.text), swapped ? right : left, swapped ? left : right, link.span).expr);
      if (&link != &term.args.back()) context_.again(right.expr, link.span);
      left = right;
    }
    return result;
  }

  Value conditional(const Term& term) {
    const Expr condition = condition_of(term.args[0], context_, before_);
    const Value then = value_if(condition, term.args[1]);
    return choose(condition, then, value_if(unary(Op::logical_not, condition), term.args[2]), term.span);
  }

  /// A value that is needed only where `condition` holds. Its reductions run under that condition if it could be
  /// what keeps them in bounds. Otherwise they run regardless, which keeps a masked product a plain product.
  Value value_if(const Expr& condition, const Term& term) {
    const std::size_t known_doubts = context_.doubts.size();
    Block needed;
    Value result = number_of(term, context_, needed);
    if (needed.empty()) return result;
    const auto is_unrelated = [&](const Doubt& doubt) {
      const auto is_doubt = [&](const Expr& node) { return node == doubt.subscript; };
      bool is_needed = false;
      visit_expressions(needed, [&](const Expr& node) { is_needed = is_needed || is_doubt(node); });
      if (!is_needed && contains(result.expr, is_doubt)) return true;
      return doubt.rectangular && context_.intervals.is_rectangular(condition) &&
             !shares_variable(doubt.subscript, condition, context_.intervals);
    };
    const bool harmless = std::ranges::all_of(std::span(context_.doubts).subspan(known_doubts), is_unrelated);
    for (Stmt& stmt : needed) {
      if (auto* let = as<Let>(stmt); let != nullptr && !harmless) {
        let->value = select(context_.again(condition, term.span), let->value, constant(let->value->type, 0));
      }
      if (harmless || blocks_of(stmt).empty()) {
        before_.push_back(std::move(stmt));
      } else if (auto* guarded = as<If>(stmt)) {
        guarded->condition = both(context_.again(condition, term.span), guarded->condition);
        before_.push_back(std::move(stmt));
      } else {
        before_.push_back({If{context_.again(condition, term.span), {std::move(stmt)}}, term.span});
      }
    }
    return result;
  }

  Value function(const Term& call) {
    const auto& own = context_.definitions->functions;
    if (own.contains(call.text)) return expand(own.at(call.text), call, context_, before_);
    if (context_.definitions->faulty.contains(call.text) && !context_.definitions->kernels.contains(call.text))
      context_.refuse_if_faulty(call.text);
    if (call.text == "pad") return padded(call);
    if (call.text == "uniform" || call.text == "normal") return {random_number(call)};
    if (call.text == "bitcast") return {reinterpreted(call)};
    if (const auto element = element_named(call.text)) {
      expect_arguments(call, 1, "x");
      return convert(*element, value(call.args[0]), call.span);
    }
    if (!is_built_in(call.text)) refuse_function(call, context_);
    std::vector<Value> arguments;
    for (const Term& argument : call.args) arguments.push_back(value(argument));
    if (auto part = part_function(call, arguments)) return *part;
    if (auto expanded = library_function(call, arguments, context_, before_)) return *expanded;
    const auto op = function_named(call.text);
    if (!op || is_unary(*op)) {
      if (op) expect_arguments(call, 1, "x");
      if (op && !arguments[0].imaginary) return context_.numbers.apply(*op, arguments[0]);
      throw Error(call.span, fmt::format("'{}' takes real numbers, not complex ones", call.text),
                  "use 'real(z)', 'imag(z)' or 'abs(z)'");
    }
    if (op == Op::pow) expect_arguments(call, 2, "x, y");
    if (call.args.size() < 2) expect_arguments(call, 2, fmt::format("a, b)' or '{}(x[k] for k", call.text));
    return fold(*op, arguments, call.span);
  }

  /// Those that put a complex number together or take it apart.
  std::optional<Value> part_function(const Term& call, const std::vector<Value>& arguments) const {
    if (call.text == "complex") {
      expect_arguments(call, 2, "x, y");
      if (!arguments[0].imaginary && !arguments[1].imaginary)
        return complex_of(arguments[0], arguments[1], context_.numbers);
      throw Error(call.span, "'complex' takes two real numbers", "write 'a + b * 1j' for complex ones");
    }
    if (call.text != "real" && call.text != "imag" && call.text != "conj") return std::nullopt;
    expect_arguments(call, 1, "z");
    Value number = arguments[0];
    if (call.text != "conj") return call.text == "real" ? real_part(number) : imaginary_part(number);
    if (number.imaginary) number.imaginary = context_.numbers.apply(Op::negate, imaginary_part(number)).expr;
    return number;
  }

  Expr reinterpreted(const Term& call) {
    expect_arguments(call, 2, "f32, bits");
    const Term& named = call.args[0];
    const auto to = named.kind == Kind::name && is_storable(named.text) ? element_named(named.text) : std::nullopt;
    if (!to || to->complex || to->type == Type::boolean) {
      throw Error(named.span, "expected an integer or a float type", "write 'bitcast(f32, bits)'");
    }
    const Expr operand = context_.numbers.alone(value_of(call.args[1], context_, before_));
    const int bytes = bytes_of(to->type);
    if (!is_float(operand->type))
      return bitcast(to->type, is_float(to->type) ? cast(signed_type_of(bytes), operand) : operand);
    if (bytes_of(operand->type) == bytes && operand->type != Type::tf32) return bitcast(to->type, operand);
    throw Error(call.span, fmt::format("the bits of {} cannot be read as {}", name_of(operand->type), named.text),
                "cast the value to a float of that size first");
  }

  /// Pairs the operands off as a tree, which stays shallow however many there are.
  Value fold(Op op, std::span<const Value> operands, const SourceSpan& span) {
    if (operands.size() == 1) return operands[0];
    const std::size_t half = (operands.size() + 1) / 2;
    const Value left = fold(op, operands.first(half), span);
    return apply(op, left, fold(op, operands.subspan(half), span), span);
  }

  Expr random_number(const Term& call) {
    expect_arguments(call, 2, "seed, counter");
    const Expr seed = integer_of(call.args[0], "a seed", context_, before_);
    const Expr counter = integer_of(call.args[1], "a counter", context_, before_);
    return context_.again(call.text == "uniform" ? uniform_number(seed, counter) : normal_number(seed, counter),
                          call.span);
  }

  Value padded(const Term& call) {
    expect_arguments(call, 2, "x[i], 0");
    if (call.args[0].kind != Kind::element) {
      throw Error(call.args[0].span, "'pad' takes an element of an array", "write 'pad(x[i - 1], 0)'");
    }
    Expr inside = boolean(true);
    const Value access = element(call.args[0], &inside);
    return choose(inside, access, value_if(unary(Op::logical_not, inside), call.args[1]), call.span);
  }

  Context& context_;
  Block& before_;
};

}  // namespace

Value number_of(const Term& term, Context& context, Block& before) {
  return TermElaborator(context, before).value(term);
}

Value value_of(const Term& term, Context& context, Block& before) {
  Value value = number_of(term, context, before);
  if (!value.imaginary) return value;
  throw Error(term.span, "expected a real number, not a complex one", "use 'real(z)', 'imag(z)' or 'abs(z)'");
}

Expr condition_of(const Term& term, Context& context, Block& before) {
  return truth_of(number_of(term, context, before));
}

Expr integer_of(const Term& term, const std::string& what, Context& context, Block& before) {
  const Expr value = value_of(term, context, before).expr;
  if (!is_integer(value->type)) {
    throw Error(term.span,
                fmt::format("{} must be an integer, not a {}", what, is_float(value->type) ? "float" : "bool"),
                "divide with '//', or cast with 'i64(...)'");
  }
  return cast(Type::i64, value);
}

Value element_of(const Term& element, Context& context, Block& before) {
  return TermElaborator(context, before).element(element, nullptr);
}

const Symbol* whole_array(const Term& term, const Context& context) {
  const bool is_bare = term.kind == Kind::name && context.scope.find_scalar(term.text) == nullptr;
  return is_bare ? context.scope.find_array(term.text) : nullptr;
}

bool is_built_in(const std::string& name) {
  static const std::vector<std::string> names = function_names();
  return std::ranges::count(names, name) > 0 || element_named(name);
}

}  // namespace warploom::frontend
