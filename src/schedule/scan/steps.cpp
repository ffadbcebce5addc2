#include "schedule/scan/steps.h"

#include "analysis/terms.h"

namespace warploom {
namespace {

/// Adding -0.0 changes no number, not even -0.0.
Expr neutral_term(Op op, Type type) {
  return op == Op::add && is_float(type) ? real_constant(type, -0.0) : identity_of(op, type);
}

Expr select_if_unlike(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return then == otherwise ? then : select(condition, then, otherwise);
}

/// `term if reset else op(scale * state, term)`, with every part present.
struct StepParts {
  Expr term;
  Expr scale;
  Expr reset;
};

class StepFinder {
 public:
  StepFinder(Expr element, Op op) : element_(std::move(element)), op_(op), type_(wide(element_->type)) {}

  std::optional<StepParts> parts_of(const Expr& expr) const {
    const std::vector<Expr>& args = expr->args;
    if (!depends(expr)) return StepParts{cast(type_, expr), one_, boolean(true)};
    if (expr == element_) return StepParts{neutral_, one_, boolean(false)};
    if (expr->op == Op::select && !depends(args[0])) return either(args[0], parts_of(args[1]), parts_of(args[2]));
    // Rounding keeps the order of numbers, so an extreme can be rounded last.
    const bool rounds = is_float(type_) && (expr->type == type_ || expr->type == element_->type);
    if (expr->op == Op::cast && rounds && (op_ == Op::min || op_ == Op::max)) return parts_of(args[0]);
    if (expr->type != type_) return std::nullopt;
    if (op_ == Op::add) return linear_parts_of(expr);
    if (expr->op != op_ || (depends(args[0]) && depends(args[1]))) return std::nullopt;
    auto parts = parts_of(args[depends(args[0]) ? 0 : 1]);
    if (parts) parts->term = joined(parts->term, args[depends(args[0]) ? 1 : 0]);
    return parts;
  }

  CarriedState state(const StepParts& parts) const {
    return {element_, op_, parts.term, parts.scale == one_ ? Expr() : parts.scale,
            as_integer(parts.reset) == 0 ? Expr() : parts.reset};
  }

 private:
  bool depends(const Expr& expr) const { return mentions(expr, element_->name); }

  Expr joined(const Expr& a, const Expr& b) const {
    if (a == neutral_ || b == neutral_) return a == neutral_ ? b : a;
    return binary(op_, a, b);
  }

  static std::optional<StepParts> either(const Expr& condition, const std::optional<StepParts>& a,
                                         const std::optional<StepParts>& b) {
    if (!a || !b) return std::nullopt;
    return StepParts{select_if_unlike(condition, a->term, b->term), select_if_unlike(condition, a->scale, b->scale),
                     select_if_unlike(condition, a->reset, b->reset)};
  }

  std::optional<StepParts> times(Op op, std::optional<StepParts> parts, const Expr& factor) const {
    if (!parts) return std::nullopt;
    if (parts->term != neutral_) parts->term = binary(op, parts->term, factor);
    if (as_integer(parts->reset) == 1) return parts;
    parts->scale = op == Op::mul && parts->scale == one_ ? factor : binary(op, parts->scale, factor);
    return parts;
  }

  std::optional<StepParts> sum(const std::optional<StepParts>& a, const std::optional<StepParts>& b) const {
    if (!a || !b) return std::nullopt;
    const Expr term = joined(a->term, b->term);
    if (as_integer(a->reset) == 1) return StepParts{term, b->scale, b->reset};
    if (as_integer(b->reset) == 1) return StepParts{term, a->scale, a->reset};
    const Expr zero = constant(type_, 0);
    return StepParts{term, select(a->reset, zero, a->scale) + select(b->reset, zero, b->scale),
                     both(a->reset, b->reset)};
  }

  std::optional<StepParts> linear_parts_of(const Expr& expr) const {
    const std::vector<Expr>& args = expr->args;
    const Expr minus_one = constant(type_, -1);
    switch (expr->op) {
      case Op::add: return sum(parts_of(args[0]), parts_of(args[1]));
      case Op::sub: return sum(parts_of(args[0]), times(Op::mul, parts_of(args[1]), minus_one));
      case Op::negate: return times(Op::mul, parts_of(args[0]), minus_one);
      case Op::mul:
      case Op::div:
        if (!depends(args[1])) return times(expr->op, parts_of(args[0]), args[1]);
        return expr->op == Op::mul && !depends(args[0]) ? times(Op::mul, parts_of(args[1]), args[0]) : std::nullopt;
      default: return std::nullopt;
    }
  }

  Expr element_;
  Op op_;
  Type type_;
  Expr one_ = constant(type_, 1);
  Expr neutral_ = neutral_term(op_, type_);
};

/// Sums and products of `f32` are summarised in `f64`, whose range covers the quotient of any two states.
Type summary_type(const CarriedState& state) {
  const Type type = wide(state.element->type);
  return type == Type::f32 && !state.scale && (state.op == Op::add || state.op == Op::mul) ? Type::f64 : type;
}

bool is_within_f32(const Expr& term) {
  if (term->op == Op::select) return is_within_f32(term->args[1]) && is_within_f32(term->args[2]);
  return unwidened(term)->type != Type::f64 || (term->op == Op::constant && term->real == 0);
}

}  // namespace

std::optional<CarriedState> as_step(const Expr& element, const Expr& next) {
  if (element->type == Type::boolean || (is_integer(element->type) && is_narrow(element->type))) return std::nullopt;
  for (const Op op : {Op::max, Op::min, Op::mul, Op::add}) {
    const StepFinder finder(element, op);
    if (const auto parts = finder.parts_of(next)) return finder.state(*parts);
  }
  return std::nullopt;
}

bool may_overflow(const CarriedState& state) {
  if (!is_float(state.element->type) || state.op == Op::min || state.op == Op::max) return false;
  return state.scale || state.op == Op::mul || !is_within_f32(state.term);
}

Summary Summaries::identity() const {
  Summary summary;
  for (const CarriedState& state : states_) {
    summary.push_back(neutral_term(state.op, summary_type(state)));
    if (state.scale) summary.push_back(constant(state.scale->type, 1));
    if (state.reset) summary.push_back(constant(Type::i32, 0));
  }
  return summary;
}

Summary Summaries::step() const {
  Summary summary;
  for (const CarriedState& state : states_) {
    summary.push_back(cast(summary_type(state), state.term));
    if (state.scale) summary.push_back(state.scale);
    if (state.reset) summary.push_back(cast(Type::i32, state.reset));
  }
  return summary;
}

Summary Summaries::start() const {
  Summary summary = identity();
  auto part = summary.begin();
  for (const CarriedState& state : states_) {
    *part = cast(summary_type(state), state.element);
    part += 1 + (state.scale ? 1 : 0) + (state.reset ? 1 : 0);
  }
  return summary;
}

Summary Summaries::combine(const Summary& first, const Summary& second) const {
  Summary summary;
  for (const CarriedState& state : states_) {
    const std::size_t term = summary.size();
    const std::size_t scale = term + 1;
    const std::size_t reset = scale + (state.scale ? 1 : 0);
    const Expr carried = state.scale ? fused_multiply_add(second[scale], first[term], second[term])
                                     : binary(state.op, first[term], second[term]);
    summary.push_back(state.reset ? select(equal(second[reset], 0), carried, second[term]) : carried);
    if (state.scale) summary.push_back(first[scale] * second[scale]);
    if (state.reset) summary.push_back(binary(Op::bit_or, first[reset], second[reset]));
  }
  return summary;
}

std::vector<Expr> Summaries::values(const Summary& summary) const {
  std::vector<Expr> values;
  auto part = summary.begin();
  for (const CarriedState& state : states_) {
    values.push_back(cast(state.element->type, *part));
    part += 1 + (state.scale ? 1 : 0) + (state.reset ? 1 : 0);
  }
  return values;
}

std::vector<std::string> Summaries::stems() const {
  std::vector<std::string> stems;
  for (const CarriedState& state : states_) {
    stems.push_back(state.element->name + "_term");
    if (state.scale) stems.push_back(state.element->name + "_scale");
    if (state.reset) stems.push_back(state.element->name + "_reset");
  }
  return stems;
}

}  // namespace warploom
