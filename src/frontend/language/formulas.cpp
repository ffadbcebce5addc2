#include "frontend/language/formulas.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/language/expressions.h"
#include "frontend/language/syntax.h"

namespace warploom::frontend {
namespace {

using ast::Term;

// A name that starts with an underscore is for these texts alone.

/// Each argument is first converted to the float type that they share.
constexpr std::string_view on_floats = R"(
fn tan(x) = sin(x) / cos(x)
fn asin(x) = atan(x / sqrt((1 - x) * (1 + x)))
fn acos(x) = 2 * atan(sqrt((1 - x) / (1 + x)))
fn _is_negative(x) = x < 0 or 1 / x < 0
fn copysign(x, y) = -abs(x) if _is_negative(y) else abs(x)
fn _turned(angle, y, x) = angle if not _is_negative(x) else angle - 3.141592653589793 if _is_negative(y) else angle + 3.141592653589793
fn _steep(angle, y) = -1.5707963267948966 - angle if y < 0 else 1.5707963267948966 - angle
fn _slope(y, x) = y * copysign(1, x) if x == 0 and y == 0 else sign(y) * sign(x) if abs(y) == inf else y / x
fn atan2(y, x) = _steep(atan(x / y), y) if abs(y) > abs(x) else _turned(atan(_slope(y, x)), y, x) if x == x else x
fn _half_exp(root) = root * 0.5 * root
fn sinh(x) = copysign(_half_exp(exp(abs(x) / 2)), x) if abs(x) > 80 else (expm1(x) - expm1(-x)) / 2
fn cosh(x) = _half_exp(exp(abs(x) / 2)) if abs(x) > 80 else (exp(x) + exp(-x)) / 2
fn _asinh(x) = log(x) + 0.6931471805599453 if x > 1e9 else log1p(x + x * x / (1 + sqrt(1 + x * x)))
fn asinh(x) = -_asinh(-x) if x < 0 else _asinh(x)
fn acosh(x) = log(x) + 0.6931471805599453 if x > 1e9 else log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
fn atanh(x) = (log1p(x) - log1p(-x)) / 2
fn _scaled_hypot(large, small) = large if large == 0 else large * sqrt(1 + (small / large) * (small / large))
fn _hypot(x, y, large) = (sqrt(x * x + y * y) if 1e-18 < large < 1e18 else
  inf if abs(x) == inf or abs(y) == inf else _scaled_hypot(large, min(abs(x), abs(y))))
fn hypot(x, y) = _hypot(x, y, max(abs(x), abs(y)))
)";

constexpr std::string_view on_any_real = R"(
fn clamp(x, low, high) = min(max(x, low), high)
fn sign(x) = 1 if x > 0 else -1 if x < 0 else abs(x)
fn trunc(x) = ceil(x) if x < 0 else floor(x)
fn isnan(x) = x != x
fn isinf(x) = abs(x) == inf
fn isfinite(x) = abs(x) < inf
# The three bits of magnitude are the top of a small f16, whose subnormal number is the format's 0.5.
fn _f4e2m1(bits) = bitcast(f16, (bits & 8) << 12 | (bits & 7) << 9) * 16384
fn f4e2m1(bits) = _f4e2m1(i32(bits | 0))
# The lowest code is subnormal and the highest is NaN, and both set the top bit of the fraction.
fn _f8e8m0(bits) = bitcast(f32, bits << 23 | (0x400000 if bits + 1 & 254 == 0 else 0))
fn f8e8m0(bits) = _f8e8m0(i32(bits & 255))
)";

/// For calls with a complex argument.
constexpr std::string_view on_complex = R"(
fn _divide(a, b, size) = a * conj(b) / (real(b) * real(b) + imag(b) * imag(b)) / size
fn _divide_scaled(a, b, size) = _divide(a, b / size, size)
fn divide(a, b) = _divide_scaled(a, b, max(abs(real(b)), abs(imag(b))))
fn _as_complex(z, like) = complex(real(z) + 0 * real(like), imag(z))
fn power(a, b) = 1 if b == 0 else 0 if a == 0 else exp(b * log(_as_complex(a, b)))
fn abs(z) = hypot(real(z), imag(z))
fn _polar(size, angle) = complex(size * cos(angle), angle if angle == 0 else size * sin(angle))
fn exp(z) = _polar(exp(real(z)), imag(z))
fn log(z) = complex(log(abs(z)), atan2(imag(z), real(z)))
fn _sqrt(z, root) = (complex(root, imag(z)) if root == 0 else complex(root, imag(z) / (2 * root)) if real(z) >= 0 else
  complex(abs(imag(z)) / (2 * root), copysign(root, imag(z))))
fn sqrt(z) = _sqrt(z, sqrt(abs(real(z)) / 2 + abs(z) / 2))
fn sin(z) = complex(sin(real(z)) * cosh(imag(z)), cos(real(z)) * sinh(imag(z)))
fn cos(z) = complex(cos(real(z)) * cosh(imag(z)), -sin(real(z)) * sinh(imag(z)))
fn isnan(z) = isnan(real(z)) or isnan(imag(z))
fn isinf(z) = isinf(real(z)) or isinf(imag(z))
fn isfinite(z) = isfinite(real(z)) and isfinite(imag(z))
)";

using Formulas = std::map<std::string, ast::Formula>;

struct Library {
  Formulas floats;
  Formulas reals;
  Formulas complexes;
  ast::Definitions helpers;
};

const Library& library() {
  static const Library parsed = [] {
    Library result;
    for (const auto& [text, table] : {std::pair(on_floats, &result.floats), std::pair(on_any_real, &result.reals),
                                      std::pair(on_complex, &result.complexes)}) {
      Cursor cursor(std::make_shared<const SourceFile>(SourceFile{"<built in>", std::string(text)}));
      for (; !cursor.at(Token::Kind::end); cursor.skip_newlines()) {
        const ast::Formula formula = read_formula(cursor);
        (formula.name.starts_with('_') ? result.helpers.functions : *table).emplace(formula.name, formula);
      }
    }
    return result;
  }();
  return parsed;
}

void place_at(Term& term, const SourceSpan& span) {
  term.span = span;
  for (Term& arg : term.args) place_at(arg, span);
}

/// A message about a built-in function points at the user's call.
Value value_with(const ast::Formula& formula, const std::vector<Symbol>& arguments, const Term& use, bool is_built_in,
                 Context& context, Block& before) {
  context.call_height += formula.value.height;
  if (context.call_height > limits::expression_depth) refuse_depth(use.span, limits::expression_depth);
  Scope::Frame caller = context.scope.enter();
  const ast::Definitions* outer =
      std::exchange(context.definitions, is_built_in ? &library().helpers : context.definitions);
  for (std::size_t at = 0; at < arguments.size(); ++at) context.scope.define(formula.parameters[at], arguments[at]);
  Term placed = is_built_in ? formula.value : Term();
  place_at(placed, use.span);
  Value result = number_of(is_built_in ? placed : formula.value, context, before);
  context.definitions = outer;
  context.scope.leave(std::move(caller));
  context.call_height -= formula.value.height;
  return result;
}

Value built_in(const ast::Formula& formula, const std::vector<Value>& arguments, const Term& use, Context& context,
               Block& before) {
  std::vector<Symbol> symbols;
  for (const Value& argument : arguments) symbols.push_back({.value = context.shared(argument, use.span, before)});
  return value_with(formula, symbols, use, true, context, before);
}

std::vector<Value> as_floats(std::vector<Value> arguments, const Numbers& numbers) {
  Type type = Type::none;
  for (const Value& argument : arguments) {
    if (!argument.literal && is_float(argument.expr->type)) type = std::max(type, wide(argument.expr->type));
  }
  if (type == Type::none) type = numbers.alone({real_constant(Type::f64, 0), true})->type;
  for (Value& argument : arguments) argument = {convert(type, argument)};
  return arguments;
}

}  // namespace

void expect_arguments(const Term& call, std::size_t count, const std::string& example) {
  if (call.args.size() == count) return;
  throw Error(
      call.span,
      fmt::format("'{}' takes {} argument{}, not {}", call.text, count, count == 1 ? "" : "s", call.args.size()),
      fmt::format("write '{}({})'", call.text, example));
}

Value expand(const ast::Formula& formula, const Term& use, Context& context, Block& before) {
  expect_arguments(use, formula.parameters.size(), fmt::format("{}", fmt::join(formula.parameters, ", ")));
  std::vector<Symbol> arguments;
  for (const Term& argument : use.args) {
    if (const Symbol* array = whole_array(argument, context)) {
      arguments.push_back(*array);
    } else {
      arguments.push_back({.value = context.shared(number_of(argument, context, before), argument.span, before)});
    }
  }
  if (context.definitions == &library().helpers) return value_with(formula, arguments, use, true, context, before);
  context.begin_call(&formula, use);
  try {
    Value result = value_with(formula, arguments, use, false, context, before);
    context.calls.pop_back();
    return result;
  } catch (const Error& error) {
    throw inside_call(error, use);
  }
}

std::vector<std::string> library_names() {
  std::vector<std::string> names;
  for (const Formulas* table : {&library().floats, &library().reals}) {
    for (const auto& [name, formula] : *table) names.push_back(name);
  }
  return names;
}

std::optional<Value> library_function(const Term& call, const std::vector<Value>& arguments, Context& context,
                                      Block& before) {
  const bool is_complex = std::ranges::any_of(arguments, [](const Value& value) { return bool(value.imaginary); });
  const bool takes_floats = !is_complex && library().floats.contains(call.text);
  const Formulas& table = is_complex ? library().complexes : takes_floats ? library().floats : library().reals;
  const auto found = table.find(call.text);
  if (found == table.end()) return std::nullopt;
  const ast::Formula& formula = found->second;
  expect_arguments(call, formula.parameters.size(), fmt::format("{}", fmt::join(formula.parameters, ", ")));
  return built_in(formula, takes_floats ? as_floats(arguments, context.numbers) : arguments, call, context, before);
}

Value complex_function(const std::string& name, const std::vector<Value>& arguments, const SourceSpan& span,
                       Context& context, Block& before) {
  return built_in(library().complexes.at(name), arguments, {.text = name, .span = span}, context, before);
}

}  // namespace warploom::frontend
