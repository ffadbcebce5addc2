#include "gradient/partials.h"

#include <cmath>
#include <numbers>

#include "ir/number.h"

namespace warploom::gradient {
namespace {

Expr number_like(const Expr& like, double value) { return real_constant(like->type, round_to(like->type, value)); }

/// The derivative of a function of one operand that has no kink.
Expr slope_of(const Expr& y, const Expr& x) {
  const auto number = [&](double value) { return number_like(x, value); };
  const Expr one = number(1);
  switch (y->op) {
    case Op::exp: return y;
    case Op::exp2: return y * number(std::numbers::ln2);
    case Op::expm1: return unary(Op::exp, x);
    case Op::log: return binary(Op::div, one, x);
    case Op::log2: return binary(Op::div, number(std::numbers::log2e), x);
    case Op::log10: return binary(Op::div, number(std::numbers::log10e), x);
    case Op::log1p: return binary(Op::div, one, one + x);
    case Op::sqrt: return binary(Op::div, number(0.5), y);
    case Op::rsqrt: return number(-0.5) * y * y * y;
    case Op::tanh: return one - y * y;
    case Op::erf: return number(2 * std::numbers::inv_sqrtpi) * unary(Op::exp, unary(Op::negate, x * x));
    case Op::sin: return unary(Op::cos, x);
    case Op::cos: return unary(Op::negate, unary(Op::sin, x));
    case Op::atan: return binary(Op::div, one, one + x * x);
    case Op::sigmoid: return y * (one - y);
    case Op::silu: return unary(Op::sigmoid, x) * (one + x * (one - unary(Op::sigmoid, x)));
    case Op::gelu:
      return number(0.5) * (one + unary(Op::erf, x * number(1 / std::numbers::sqrt2))) +
             x * number(std::numbers::inv_sqrtpi / std::numbers::sqrt2) * unary(Op::exp, number(-0.5) * x * x);
    case Op::gelu_tanh: {
      // The function is x * sigmoid(u).
      constexpr double cubic = 0.044715;
      constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      const Expr gate = unary(Op::sigmoid, x * (number(scale) + number(scale * cubic) * x * x));
      return gate * (one + x * (one - gate) * (number(scale) + number(3 * scale * cubic) * x * x));
    }
    default: internal_error(std::string(name_of(y->op)) + " has no derivative");
  }
}

Term through_power(const Expr& power, std::size_t position, Term gradient, const ExprRule& known) {
  const Expr base = known(power->args[0]);
  const Expr exponent = known(power->args[1]);
  const Expr zero = constant(power->type, 0);
  if (position == 1) {
    const Expr is_flat = both(equal(base, zero), less_equal(zero, exponent));
    return times(std::move(gradient), select(is_flat, zero, known(power) * unary(Op::log, base)));
  }
  if (exponent->op != Op::constant) {
    const Expr slope = exponent * binary(Op::pow, base, exponent - number_like(power, 1));
    // Only at a base of zero is the formula NaN. Elsewhere it must stand, for its own derivative by the exponent.
    return times(std::move(gradient), select(both(equal(exponent, zero), equal(base, zero)), zero, slope));
  }
  if (exponent->real == 0) return where(std::move(gradient), boolean(false), Guard::Kind::edge);
  if (exponent->real == 1) return gradient;
  const Expr lower = exponent->real == 2 ? base : binary(Op::pow, base, number_like(power, exponent->real - 1));
  return times_whole(times(std::move(gradient), exponent), lower);
}

}  // namespace

bool has_slope(const Expr& expr) {
  const Op op = expr->op;
  return is_float(expr->type) && op != Op::floor && op != Op::ceil && op != Op::round && op != Op::floor_div &&
         op != Op::bitcast && op != Op::call && op != Op::load;
}

Term chained(const Expr& operation, std::size_t position, Term gradient, const ExprRule& known) {
  const std::vector<Expr>& args = operation->args;
  const Expr& own = args[position];
  const Expr zero = constant(own->type, 0);
  switch (operation->op) {
    case Op::cast:
    case Op::add: return gradient;
    case Op::select:
      return where(std::move(gradient), position == 1 ? args[0] : negation_of(args[0]), Guard::Kind::condition);
    case Op::negate: return negative(std::move(gradient));
    case Op::sub: return position == 0 ? std::move(gradient) : negative(std::move(gradient));
    case Op::fma:
    case Op::mul: return position == 2 ? std::move(gradient) : times(std::move(gradient), known(args[1 - position]));
    case Op::div:
      if (position == 1) gradient = negative(times_whole(std::move(gradient), known(operation)));
      return over(std::move(gradient), known(args[1]));
    case Op::floor_mod:
      if (position == 0) return gradient;
      return negative(times(std::move(gradient), binary(Op::floor_div, args[0], args[1])));
    case Op::pow: return through_power(operation, position, std::move(gradient), known);
    case Op::min:
    case Op::max: {
      const Expr& other = args[1 - position];
      gradient = times(std::move(gradient), select(equal(own, other), number_like(own, 0.5), number_like(own, 1)));
      return zero_if(std::move(gradient), operation->op == Op::max ? less(own, other) : less(other, own));
    }
    case Op::abs:
      return times(std::move(gradient),
                   select(less(zero, own), number_like(own, 1), select(less(own, zero), number_like(own, -1), zero)));
    case Op::relu: {
      const Expr result = known(operation);
      return zero_if(std::move(gradient), less_equal(result->op == Op::relu ? own : result, zero));
    }
    default: return times(std::move(gradient), known(slope_of(operation, own)));
  }
}

}  // namespace warploom::gradient
