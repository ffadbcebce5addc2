#include "sim/error_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/number.h"
#include "sim/arithmetic.h"

namespace warploom::sim {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

/// In units in the last place: the language's 4, and as much again for an approximation's.
constexpr double function_ulps = 8;
/// Of NVIDIA's `tanh.approx`, relative, with a margin.
constexpr double approximate_tanh_error = 0x1.2p-11;
/// Of `fast_expm1` and `fast_log1p`, where their series end. Every other approximation is within `function_ulps`.
constexpr double approximate_series_error = 0x1p-15;
/// Hopper adds `f8` products with 13 bits of fraction, 128 at a time. This much for each factor covers it.
constexpr double f8_factor_rounding = 0x1p-9;
/// Independent roundings, each up to `h`, exceed this many times the root of the sum of `h^2` less than once in 10^10.
constexpr double deviations = 4;
/// A sum may err as if so many terms were added in a row. Past that it must keep partial sums, as a pairwise sum does.
constexpr double terms_in_a_row = 1 << 12;
/// Matrix units add a product's whole depth to one accumulator.
constexpr double products_in_a_row = 1 << 16;
/// Another order has other partial sums, which may be this many times the terms' own magnitudes.
constexpr double reordering = 16;

/// A unit in the last place, relative. In `f64` the reference errs too, so it has more.
double ulp_of(Type type) { return type == Type::f64 ? 0x1p-50 : 0x1p-23; }

/// Results below this may be flushed to zero, or lose digits inside a function.
double underflow_of(Type type) { return type == Type::f64 ? 0x1p-1000 : 0x1p-116; }

/// The most that rounding to the narrow `type` can change `size` at any scale, which matters below the normal numbers.
double narrow_rounding(Type type, double size) {
  const auto within = [&](double relative, double least) { return std::min(size, std::max(relative * size, least)); };
  switch (type) {
    case Type::f8e4m3: return within(0x1p-4, 0x1p-10);
    case Type::f8e5m2: return within(0x1p-3, 0x1p-17);
    case Type::f16: return within(0x1p-11, 0x1p-25);
    case Type::bf16: return 0x1p-8 * size;
    default: return 0x1p-11 * size;
  }
}

double number_in(const Value& value, Type type) {
  if (type == Type::u64) return static_cast<double>(static_cast<std::uint64_t>(value.integer));
  return is_float(type) ? value.real : static_cast<double>(value.integer);
}

/// A product in which zero beats infinity: an exact factor stays exact, however large the other.
double scaled(double error, double factor) { return error == 0 || factor == 0 ? 0 : error * std::abs(factor); }

/// How far `function` moves from `result` within `error` of `x`. A side outside its domain does not count.
template <class Function>
double spread(double x, double error, double result, Function function) {
  if (error == 0) return 0;
  if (std::isinf(error)) return unbounded;
  const auto distance = [&](double end) { return end == result || std::isnan(end) ? 0 : std::abs(end - result); };
  return std::max(distance(function(x - error)), distance(function(x + error)));
}

/// The error of rounding `result`. One that `f32` holds, from exact operands, has only a trace that marks it computed.
double own_rounding(Type type, double result, double inherited) {
  if (!is_float(type) || (result == 0 && inherited == 0)) return 0;
  const bool exact = inherited <= underflow_of(type) && type == Type::f32 && round_to(type, result) == result;
  return std::max(exact ? 0 : ulp_of(type) * std::abs(result), underflow_of(type) - inherited);
}

Bound bound_of_cast(Type from, Type to, const Value& operand, double result) {
  const double x = number_in(operand, from);
  Bound bound = {.error = operand.bound.error, .term_rounding = operand.bound.term_rounding};
  if (!is_float(to)) {
    const auto truncated = [&](double end) { return static_cast<double>(truncate_to(to, end)); };
    return {.error = is_float(from) ? spread(x, bound.error, result, truncated) : bound.error};
  }
  if (to >= Type::f32) {
    if (to == Type::f32 && round_to(to, result) != result && from != Type::f32) {
      bound.error += ulp_of(to) * std::abs(result);
    }
    if (from == Type::f8e4m3 || from == Type::f8e5m2) bound.term_rounding += f8_factor_rounding * std::abs(result);
    return bound;
  }
  // Hardware breaks a tie of `tf32` either way.
  if (bound.error > 0 || to == Type::tf32) bound.term_rounding += narrow_rounding(to, std::abs(x));
  bound.error = spread(x, bound.error, result, [&](double end) { return round_to(to, end); });
  return bound;
}

Bound bound_of_function(Op op, Type type, const Value& operand, double result, Liberties liberties) {
  const double x = number_in(operand, type);
  double error = operand.bound.error;
  if (op == Op::negate || op == Op::abs) return {.error = error, .term_rounding = operand.bound.term_rounding};
  if (!is_float(type)) return {.error = error};
  const auto function = [&](double end) { return real_operation(op, end); };
  if (op == Op::relu || op == Op::floor || op == Op::ceil || op == Op::round) {
    return {.error = spread(x, error, result, function)};
  }
  double own = function_ulps * ulp_of(type) * std::abs(result) + underflow_of(type);
  if (liberties.approximate && type == Type::f32 && std::isfinite(x)) {
    error += ulp_of(type) * std::abs(x);  // The argument is scaled first, as for `exp2`.
    if (op == Op::tanh) own += approximate_tanh_error * std::abs(result);
    if (op == Op::expm1 || op == Op::log1p) own += approximate_series_error * std::abs(result);
    // These lose their small tails to cancellation.
    if (op == Op::gelu_tanh) own += approximate_tanh_error * std::abs(x) / 2;
    if (op == Op::gelu) own += function_ulps * ulp_of(type) * std::abs(x);
  }
  return {.error = spread(x, error, result, function) + own};
}

Bound bound_of_binary(Op op, Type type, const Value& left, const Value& right, double result) {
  const double x = number_in(left, type);
  const double y = number_in(right, type);
  const Bound& a = left.bound;
  const Bound& b = right.bound;
  const auto rounded = [&](double inherited) { return inherited + own_rounding(type, result, inherited); };
  const auto corners = [&] {
    const auto along_x = [&](double at) {
      return spread(x, a.error, result, [&](double end) { return real_operation(op, end, at); });
    };
    if (b.error == 0) return along_x(y);
    return std::max({along_x(y - b.error), along_x(y + b.error),
                     spread(y, b.error, result, [&](double end) { return real_operation(op, x, end); })});
  };
  // Equal values are mostly one value met twice, as in `s == max(s)`, and then every kernel finds them equal.
  if (is_comparison(op)) return {.error = x != y && std::abs(x - y) <= a.error + b.error ? 1.0 : 0.0};
  switch (op) {
    case Op::add:
    case Op::sub: return {.error = rounded(a.error + b.error)};
    case Op::mul:
      return {.error = rounded(scaled(a.error, y) + scaled(b.error, x) + scaled(a.error, b.error)),
              .term_rounding = scaled(a.term_rounding, y) + scaled(b.term_rounding, x)};
    case Op::min:
    case Op::max: return {.error = corners()};
    case Op::logical_and:
    case Op::logical_or: return {.error = std::max(a.error, b.error)};
    default: break;
  }
  if (!is_float(type)) return {};
  const double own = function_ulps * ulp_of(type) * std::abs(result) + (result == 0 ? 0 : underflow_of(type));
  if (op == Op::pow) return {.error = corners() + own};
  if (b.error >= std::abs(y)) return {.error = unbounded};
  if (op == Op::div) {
    return {.error = (a.error + scaled(b.error, result)) / (std::abs(y) - b.error) + own,
            .term_rounding = a.term_rounding / std::abs(y)};
  }
  if (op == Op::floor_mod) return {.error = rounded(corners())};
  // A quotient just short of a whole number may be rounded up to it.
  const double quotient = x / y;
  const double slack = quotient == result ? 0 : function_ulps * ulp_of(type) * std::abs(quotient);
  return {.error = corners() + spread(quotient, slack, result, [](double end) { return std::floor(end); })};
}

Bound bound_of_select(Type type, std::span<const Value> operands, double result) {
  const bool holds = operands[0].integer != 0;
  const Value& chosen = operands[holds ? 1 : 2];
  const Value& other = operands[holds ? 2 : 1];
  Bound bound = {.error = chosen.bound.error, .term_rounding = chosen.bound.term_rounding};
  if (operands[0].bound.error > 0) {
    bound.error = std::max(bound.error, std::abs(number_in(other, type) - result) + other.bound.error);
  }
  return bound;
}

bool is_product(const Expr& term) {
  if (term->op == Op::select) return is_product(term->args[1]) || is_product(term->args[2]);
  return term->op == Op::mul || (term->op == Op::negate && is_product(term->args[0]));
}

Bound bound_of_sum(const Store& store, Bound sum, const Value& term, double result, Liberties liberties) {
  const Type type = store.target->type;
  const bool product = is_product(store.value);
  if (sum.terms < std::numeric_limits<std::int32_t>::max()) ++sum.terms;
  // Each addition errs by up to half a unit of the partial sum. Later ones count less, so that a long sum stays tight.
  const double weight = std::min(1.0, (product ? products_in_a_row : terms_in_a_row) / sum.terms);
  const double size = std::abs(term.real);
  sum.error += term.bound.error + ulp_of(type) / 2 * (weight * std::abs(result) + (1 + reordering * weight) * size);

  double rounding = term.bound.term_rounding;
  if (liberties.tf32 && product && type == Type::f32) rounding += 2 * narrow_rounding(Type::tf32, size);
  if (rounding > 0) {
    // The reference and the kernel each round once.
    const auto allowance = [&] { return deviations * std::sqrt(sum.variance) + std::abs(sum.drift); };
    sum.error -= allowance();
    sum.variance += 2 * rounding * rounding;
    sum.drift += std::copysign(2 * rounding, term.real);
    sum.error += allowance();
  }
  sum.term_rounding = 0;
  return sum;
}

/// An infinity or a NaN must be met exactly, and a bound that is lost allows anything.
Bound settled(Bound bound, double result) {
  if (!std::isfinite(result)) return {};
  if (std::isnan(bound.error)) bound.error = unbounded;
  return bound;
}

}  // namespace

Bound bound_of(const Expr& expr, std::span<const Value> operands, const Value& result, Liberties liberties) {
  const Type type = expr->args[0]->type;
  const double number = number_in(result, expr->type);
  Bound bound;
  if (expr->op == Op::cast) {
    bound = bound_of_cast(type, expr->type, operands[0], number);
  } else if (expr->op == Op::bitcast) {
    bound.error = operands[0].bound.error > 0 ? unbounded : 0;
  } else if (expr->op == Op::select) {
    bound = bound_of_select(expr->type, operands, number);
  } else if (is_unary(expr->op)) {
    bound = bound_of_function(expr->op, type, operands[0], number, liberties);
  } else if (expr->op != Op::fma) {
    bound = bound_of_binary(expr->op, type, operands[0], operands[1], number);
  } else {  // A fused multiply-add errs no more than its two steps.
    Value product = {.real = operands[0].real * operands[1].real};
    product.bound = bound_of_binary(Op::mul, type, operands[0], operands[1], product.real);
    bound = bound_of_binary(Op::add, type, product, operands[2], number);
  }
  for (const Value& operand : operands) bound.depth = std::max(bound.depth, operand.bound.depth);
  return settled(bound, number);
}

Bound bound_of(const Store& store, const Value& before, const Value& term, const Value& result, Liberties liberties) {
  const Type type = store.target->type;
  const double number = number_in(result, type);
  Bound bound = {.error = term.bound.error, .term_rounding = term.bound.term_rounding};
  if (store.combine == Op::add && is_float(type)) {
    bound = bound_of_sum(store, before.bound, term, number, liberties);
  } else if (store.combine) {
    bound = bound_of_binary(*store.combine, type, before, term, number);
  }
  const bool carries_error = bound.error > 0 || term.bound.depth > 0;
  bound.depth =
      std::max(store.combine ? before.bound.depth : 0, carries_error ? std::min(term.bound.depth, 999) + 1 : 0);
  return settled(bound, number);
}

}  // namespace warploom::sim
