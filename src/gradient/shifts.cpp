#include "gradient/shifts.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "gradient/definitions.h"
#include "gradient/partials.h"

namespace warploom::gradient {
namespace {

/// How a value changes when `d` is added to one element of the extreme.
struct Response {
  enum class Kind : std::uint8_t {
    none,
    shift,  ///< It gains `rate * d`.
    scale,  ///< It is multiplied by `exp(rate * d)`.
    other,
  };
  Kind kind = Kind::none;
  Expr element;
  double number = 1;  ///< The rate is the product of these two.
  Expr symbol;        ///< May be absent.

  [[nodiscard]] bool is_like(const Response& other) const {
    return kind == other.kind && element == other.element && symbol == other.symbol;
  }
};

constexpr auto unchanged = Response::Kind::none;
constexpr auto shifted = Response::Kind::shift;
constexpr auto scaled = Response::Kind::scale;

Response unknown_response() { return {Response::Kind::other}; }

Response at_rate(Response response, double factor, Response::Kind kind) {
  response.number *= factor;
  response.kind = kind;
  return response;
}

Response at_rate(const Response& response, double factor) { return at_rate(response, factor, response.kind); }

/// The response of a sum of shifts, or of a product of scales.
Response rates_added(Response a, const Response& b, Response::Kind kind) {
  if (a.kind == unchanged) return b.kind == kind ? b : unknown_response();
  if (a.kind != kind || (b.kind != unchanged && !a.is_like(b))) return unknown_response();
  if (b.kind != unchanged) a.number += b.number;
  return a.number == 0 ? Response() : a;
}

Response if_equal(const Response& a, const Response& b) {
  return a.is_like(b) && a.number == b.number ? a : unknown_response();
}

class ShiftTest {
 public:
  explicit ShiftTest(const Step& extreme) { arrays_[extreme.target->name] = {&extreme, {shifted, extreme.target}}; }

  /// Whether the step keeps the test going.
  bool follow(const Step& step, const NameSet& kept) {
    if (step.kind != Step::Kind::define) {
      NameSet used = reads_of(step);
      used.merge(writes_of(step));
      return std::ranges::none_of(used, [&](const std::string& name) { return arrays_.contains(name); });
    }
    const Response response = response_of(step.value);
    if (response.kind == unchanged) return true;
    if (response.kind == Response::Kind::other || kept.contains(step.target->name)) return false;
    const auto is_variable = [](const Expr& subscript) { return subscript->op == Op::variable; };
    const Expr rate = response.symbol ? bundle({response.element, response.symbol}) : response.element;
    if (!std::ranges::all_of(step.target->args, is_variable) ||
        mentions(rate, indices_not_in(step.target, step.indices)))
      return false;
    arrays_[step.target->name] = {&step, response};
    return step.combine != Op::add || response.kind == scaled;
  }

 private:
  [[nodiscard]] Response response_of(const Expr& expr) const {
    if (const auto array = expr->op == Op::load ? arrays_.find(expr->name) : arrays_.end(); array != arrays_.end()) {
      auto [step, response] = array->second;
      const Substitution point = indices_at(step->target, expr);
      response.element = substitute(response.element, point);
      response.symbol = substitute(response.symbol, point);
      return response;
    }
    // What has no slope, a condition among that, stays as it is under a small change.
    if (!has_slope(expr)) return {};
    std::vector<Response> parts;
    for (const Expr& arg : expr->args) parts.push_back(response_of(arg));
    if (std::ranges::all_of(parts, [](const Response& part) { return part.kind == unchanged; })) return {};
    return combined(expr, parts);
  }

  static Response shift_times(Response shift, const Expr& factor, Op op) {
    if (factor->op == Op::constant) return at_rate(shift, op == Op::mul ? factor->real : 1 / factor->real);
    shift.symbol = binary(op, shift.symbol ? shift.symbol : constant(factor->type, 1), factor);
    return shift;
  }

  static Response combined(const Expr& expr, const std::vector<Response>& parts) {
    const std::vector<Expr>& args = expr->args;
    const Response& first = parts[0];
    switch (expr->op) {
      case Op::cast: return first;
      case Op::negate: return first.kind == shifted ? at_rate(first, -1) : first;
      case Op::add:
      case Op::sub:
        if (first.kind == scaled) return if_equal(first, parts[1]);
        return rates_added(first, at_rate(parts[1], expr->op == Op::add ? 1 : -1), shifted);
      case Op::mul:
      case Op::div:
        if (first.kind == shifted && parts[1].kind == unchanged) return shift_times(first, args[1], expr->op);
        if (expr->op == Op::mul && first.kind == unchanged && parts[1].kind == shifted)
          return shift_times(parts[1], args[0], Op::mul);
        return rates_added(first, at_rate(parts[1], expr->op == Op::mul ? 1 : -1), scaled);
      case Op::min:
      case Op::max: return if_equal(first, parts[1]);
      case Op::exp: return first.kind == shifted ? at_rate(first, 1, scaled) : unknown_response();
      case Op::exp2: return first.kind == shifted ? at_rate(first, std::numbers::ln2, scaled) : unknown_response();
      case Op::log: return first.kind == scaled ? at_rate(first, 1, shifted) : unknown_response();
      case Op::select:
        for (const std::size_t arm : {1, 2}) {
          const Expr& other = args[3 - arm];
          const bool absorbs = parts[arm].kind == scaled ? other->real == 0 : std::isinf(other->real);
          if (other->op == Op::constant && absorbs) return parts[arm];
        }
        return if_equal(parts[1], parts[2]);
      default: return unknown_response();
    }
  }

  std::map<std::string, std::pair<const Step*, Response>> arrays_;
};

}  // namespace

NameSet idle_extremes(const Steps& steps, const NameSet& kept) {
  NameSet idle;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step->kind != Step::Kind::define || !is_float(step->target->type) || kept.contains(step->target->name))
      continue;
    const Op op = step->combine.value_or(unwidened(step->value)->op);
    const auto is_variable = [](const Expr& subscript) { return subscript->op == Op::variable; };
    if ((op != Op::max && op != Op::min) || !std::ranges::all_of(step->target->args, is_variable)) continue;
    ShiftTest test(*step);
    if (std::all_of(step + 1, steps.end(), [&](const Step& later) { return test.follow(later, kept); }))
      idle.insert(step->target->name);
  }
  return idle;
}

}  // namespace warploom::gradient
