#include "frontend/language/complex.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "frontend/language/formulas.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

/// Up to this, a whole power is a chain of products, which is exact more often and much faster.
constexpr double most_multiplied_power = 64;

Value zero_literal() { return {real_constant(Type::f64, 0), true}; }

std::optional<int> whole_exponent(const Value& exponent) {
  if (exponent.imaginary || exponent.expr->op != Op::constant) return std::nullopt;
  const double value =
      is_float(exponent.expr->type) ? exponent.expr->real : static_cast<double>(exponent.expr->integer);
  if (value != std::floor(value) || std::abs(value) > most_multiplied_power) return std::nullopt;
  return static_cast<int>(value);
}

class ComplexOperator {
 public:
  ComplexOperator(const SourceSpan& span, Context& context, Block& before)
      : span_(span), context_(context), before_(before) {}

  Value apply(Op op, const Value& a, const Value& b) {
    switch (op) {
      case Op::add:
      case Op::sub: return sum(op, a, b);
      case Op::mul: return product(a, b);
      case Op::div:
        return b.imaginary ? complex_function("divide", {a, b}, span_, context_, before_) : scaled(op, a, b);
      case Op::pow: return power(a, b);
      case Op::equal:
      case Op::not_equal: {
        const Value second = on_reals(op, imaginary_part(a), imaginary_part(b));
        return {binary(op == Op::equal ? Op::logical_and : Op::logical_or,
                       on_reals(op, real_part(a), real_part(b)).expr, second.expr)};
      }
      default: throw Error(span_, "this takes real numbers, not complex ones", "use 'real(z)', 'imag(z)' or 'abs(z)'");
    }
  }

 private:
  Value on_reals(Op op, const Value& a, const Value& b) const { return {context_.numbers.apply(op, a, b, span_)}; }
  Value pair(const Value& real, const Value& imaginary) const { return complex_of(real, imaginary, context_.numbers); }

  Value reused(const Value& value) const {
    Value result = context_.shared(value, span_, before_);
    context_.again(result.expr, span_);
    if (result.imaginary) context_.again(result.imaginary, span_);
    return result;
  }

  Value sum(Op op, const Value& a, const Value& b) const {
    Value imaginary = imaginary_part(a.imaginary ? a : b);
    if (a.imaginary && b.imaginary) imaginary = on_reals(op, imaginary, imaginary_part(b));
    if (!a.imaginary && op == Op::sub) imaginary = context_.numbers.apply(Op::negate, imaginary);
    return pair(on_reals(op, real_part(a), real_part(b)), imaginary);
  }

  Value scaled(Op op, const Value& complex, const Value& real) const {
    const Value scale = reused(real);
    return pair(on_reals(op, real_part(complex), scale), on_reals(op, imaginary_part(complex), scale));
  }

  Value product(const Value& first, const Value& second) const {
    if (!first.imaginary) return scaled(Op::mul, second, first);
    if (!second.imaginary) return scaled(Op::mul, first, second);
    const Value a = reused(first);
    const Value b = reused(second);
    const auto times = [&](const Value& x, const Value& y) { return on_reals(Op::mul, x, y); };
    return pair(on_reals(Op::sub, times(real_part(a), real_part(b)), times(imaginary_part(a), imaginary_part(b))),
                on_reals(Op::add, times(real_part(a), imaginary_part(b)), times(imaginary_part(a), real_part(b))));
  }

  Value power(const Value& base, const Value& exponent) {
    const auto count = whole_exponent(exponent);
    if (!count) return complex_function("power", {base, exponent}, span_, context_, before_);
    const Value one = {constant(base.expr->type, 1), base.literal};
    if (*count == 0) return pair(one, zero_literal());
    const Value whole = multiplied(reused(base), std::abs(*count));
    return *count > 0 ? whole : apply(Op::div, one, whole);
  }

  Value multiplied(const Value& base, int count) const {
    if (count == 1) return base;
    const Value half = reused(multiplied(base, count / 2));
    return count % 2 == 0 ? product(half, half) : product(product(half, half), base);
  }

  const SourceSpan& span_;
  Context& context_;
  Block& before_;
};

}  // namespace

Value complex_of(const Value& real, const Value& imaginary, const Numbers& numbers) {
  if (real.literal && imaginary.literal) return {real.expr, true, imaginary.expr};
  Type type = Type::none;
  for (const Value* part : {&real, &imaginary}) {
    if (!part->literal && is_float(part->expr->type)) type = std::max(type, wide(part->expr->type));
  }
  if (type == Type::none) type = numbers.alone(zero_literal())->type;
  return {convert(type, real), false, convert(type, imaginary)};
}

Value real_part(const Value& value) { return {value.expr, value.literal}; }

Value imaginary_part(const Value& value) {
  return value.imaginary ? Value{value.imaginary, value.literal} : zero_literal();
}

Value convert(Element element, const Value& value, const SourceSpan& span) {
  if (element.complex)
    return {convert(element.type, real_part(value)), false, convert(element.type, imaginary_part(value))};
  if (!value.imaginary) return {convert(element.type, value)};
  throw Error(span, fmt::format("a complex number cannot become {}", name_of(element.type)),
              "use 'real(z)', 'imag(z)' or 'abs(z)'");
}

Value complex_operation(Op op, const Value& a, const Value& b, const SourceSpan& span, Context& context,
                        Block& before) {
  return ComplexOperator(span, context, before).apply(op, a, b);
}

Kernel split_pairs(Kernel kernel, const std::set<std::string>& temporaries, std::set<std::string>& zeroed) {
  if (temporaries.empty()) return kernel;
  Names names(kernel);
  std::map<std::string, std::array<std::string, 2>> parts;
  for (const std::string& name : temporaries) {
    const auto& own = parts[name] = {names.fresh(name + "_re"), names.fresh(name + "_im")};
    if (zeroed.contains(name)) zeroed.insert(own.begin(), own.end());
  }
  const auto to_part = [&](const Expr& node) {
    if (node->op != Op::load || !parts.contains(node->name)) return node;
    const auto part = static_cast<std::size_t>(node->args.back()->integer);
    return load(parts.at(node->name).at(part), node->type, {node->args.begin(), node->args.end() - 1});
  };
  kernel.body = map_expressions(std::move(kernel.body), [&](const Expr& expr) { return rewrite(expr, to_part); });
  kernel.body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    auto* decl = as<Decl>(stmt);
    if (decl == nullptr || !parts.contains(decl->buffer.name)) return {std::move(stmt)};
    decl->buffer.shape.pop_back();
    Block both = {stmt, stmt};
    for (std::size_t part = 0; part < 2; ++part)
      as<Decl>(both[part])->buffer.name = parts.at(decl->buffer.name).at(part);
    return both;
  });
  return kernel;
}

}  // namespace warploom::frontend
