#include "schedule/plan/online.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "analysis/graph/conditions.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr double largest_short_float = 448;
constexpr double any_magnitude = 1e100;

/// Whether the expression reads a finished reduction over the same dimensions.
bool reads_total(const Expr& expr, const Flow& flow, Bits over) {
  return contains(expr, [&](const Expr& node) {
    const auto at = value_in(node);
    return at && node == flow.values[*at].total && flow.values[*at].over == over;
  });
}

bool is_extreme_over(const TileValue& value, Bits over) {
  return value.kind == TileValue::Kind::reduction && value.over == over && value.online == Online::no &&
         (value.op == Op::max || value.op == Op::min);
}

/// `a * c - b * c` as `(a - b) * c`.
Expr with_common_factor(const Expr& expr) {
  if (expr->op != Op::sub || expr->args[0]->op != expr->args[1]->op) return expr;
  const Op op = expr->args[0]->op;
  const std::vector<Expr>& first = expr->args[0]->args;
  const std::vector<Expr>& second = expr->args[1]->args;
  if ((op == Op::mul || op == Op::div) && first[1] == second[1]) return binary(op, first[0] - second[0], first[1]);
  return op == Op::mul && first[0] == second[0] ? (first[1] - second[1]) * first[0] : expr;
}

/// Takes a sum's term apart into what is summed and the factors that wait for the end of the row.
class Factoring {
 public:
  Factoring(Flow& flow, Bits over) : flow_(flow), over_(over) {}

  /// Absent if the term reads a total in any other way.
  Expr inside(const Expr& term) {
    if (!reads_total(term, flow_, over_)) return term;
    const std::vector<Expr>& args = term->args;
    if ((term->op == Op::mul || term->op == Op::div) && waits(args[1])) {
      defer(term->op, args[1]);
      return inside(args[0]);
    }
    if (term->op == Op::mul && waits(args[0])) return inside(args[1] * args[0]);
    if (term->op == Op::exp || term->op == Op::exp2) return weight_for(term);
    if (term->op == Op::select && args[2] == constant(term->type, 0) && !reads_total(args[0], flow_, over_)) {
      // One mask stands for all when the row has no terms, so no factor may wait between two.
      if (!masked.empty()) return {};
      present = both(present, args[0]);
      masks_.push_back(args[0]);
      const Expr kept = inside(args[1]);
      masks_.pop_back();
      return kept ? select(args[0], kept, args[2]) : kept;
    }
    const bool is_linear = term->op == Op::mul || term->op == Op::negate ||
                           (term->op == Op::div && !reads_total(args[1], flow_, over_)) ||
                           (term->op == Op::cast && is_float(args[0]->type));
    if (!is_linear || !is_float(term->type)) return {};
    std::vector<Expr> parts;
    for (const Expr& arg : args) {
      parts.push_back(inside(arg));
      if (!parts.back()) return {};
    }
    const bool has_short_range = term->op == Op::cast && is_narrow(term->type) && term->type != Type::bf16;
    if (has_short_range && term->type != Type::tf32 && largest(parts[0]) > largest_short_float) return {};
    return with_args(term, std::move(parts));
  }

  /// The factors that wait, by whether they were written under a mask.
  std::vector<std::pair<Op, Expr>> masked;
  std::vector<std::pair<Op, Expr>> unmasked;
  std::optional<std::size_t> extreme;
  Expr present = boolean(true);  ///< Where the term is not masked away.
  bool is_rebased = false;       ///< The formula subtracts more than the extreme, so that may be infinite.

 private:
  [[nodiscard]] bool is_steady(const Expr& part) const { return (dims_in(part, flow_) & over_) == 0; }
  [[nodiscard]] bool waits(const Expr& part) const { return reads_total(part, flow_, over_) && is_steady(part); }
  void defer(Op op, const Expr& factor) { (masks_.empty() ? unmasked : masked).emplace_back(op, factor); }

  /// A bound on the value's magnitude. A weight is larger while its extreme still moves, but never above 1.
  [[nodiscard]] double largest(const Expr& value) const {
    const std::vector<Expr>& args = value->args;
    if (value->op == Op::constant)
      return is_float(value->type) ? std::abs(value->real) : std::abs(static_cast<double>(value->integer));
    if (value->type == Type::boolean) return 1;
    if (extreme && value == flow_.values[*extreme].weight) return flow_.values[*extreme].sign ? any_magnitude : 1;
    if (value->op == Op::cast || value->op == Op::negate) return largest(args[0]);
    if (value->op == Op::select) return std::max(largest(args[1]), largest(args[2]));
    if (value->op == Op::mul) return std::min(largest(args[0]) * largest(args[1]), any_magnitude);
    if (value->op == Op::div && args[1]->op == Op::constant)
      return std::min(any_magnitude, largest(args[0]) / largest(args[1]));
    return any_magnitude;
  }

  /// The exponent in terms of the shortfall. Steady terms beside it, as in `x - top - log(total)`, go to `rest`.
  Expr in_shortfall(const Expr& exponent, const TileValue& top, Expr& rest) const {
    const std::vector<Expr> known = conjuncts(all_of(masks_));
    const Expr x = assuming(top.term, known);
    const Expr gap = top.op == Op::max ? x - top.total : top.total - x;
    Expr shortfall = shortfall_variable(gap->type);
    const Expr own = assuming(exponent, known);
    Expr found = rewrite(own, [&](const Expr& node) {
      const Expr joined = with_common_factor(node);
      if (joined == node) return node == gap ? shortfall : node;
      return joined->args[0] == gap ? with_args(joined, {shortfall, joined->args[1]}) : node;
    });
    if (!reads_total(found, flow_, over_) && is_steady(found)) return found;
    std::vector<Expr> terms = terms_of(own);
    for (const Expr& part : terms_of(gap)) {
      const auto same = std::ranges::find(terms, part);
      if (same == terms.end()) return {};
      terms.erase(same);
    }
    for (const Expr& part : terms) rest = rest ? rest + part : part;
    return is_steady(rest) ? shortfall : Expr();
  }

  /// The exponent in terms of the shortfall, where it subtracts the greater of the maximum and something else. The
  /// same of the difference between those two goes to `rest`.
  ///
  ///   x - max(top, sink)   ->   (x - top) + (top - max(top, sink))
  Expr rebased(const Expr& exponent, const TileValue& top, Expr& rest) const {
    const std::function<bool(const Expr&)> covers = [&](const Expr& bound) {
      return bound == top.total || (bound->op == Op::max && std::ranges::any_of(bound->args, covers));
    };
    const std::vector<Expr> known = conjuncts(all_of(masks_));
    const Expr x = assuming(top.term, known);
    Expr shortfall = shortfall_variable(x->type);
    Expr base;
    Expr found = rewrite(assuming(exponent, known), [&](const Expr& node) {
      if (base || node->op != Op::sub || node->args[0] != x || !covers(node->args[1]) || !is_steady(node->args[1]))
        return node;
      base = node->args[1];
      return shortfall;
    });
    if (top.op != Op::max || !base || reads_total(found, flow_, over_) || !is_steady(found)) return {};
    rest = substitute(found, {{shortfall->name, top.total - base}});
    return found;
  }

  /// `exp((x - max(x)) * c)`, and its kin.
  Expr weight_for(const Expr& power) {
    for (std::size_t at = 0; at < flow_.values.size() && !extreme; ++at) {
      TileValue& top = flow_.values[at];
      if (!is_extreme_over(top, over_) || top.total->type != power->type) continue;
      Expr rest;
      Expr exponent = in_shortfall(power->args[0], top, rest);
      is_rebased = !exponent;
      if (is_rebased) exponent = rebased(power->args[0], top, rest);
      if (!exponent) continue;
      const Expr decay = with_args(power, {exponent});
      auto [factors, divisors, negated] = factors_of(exponent);
      if (negated || std::erase(factors, shortfall_variable(power->type)) != 1 || (top.decay && top.decay != decay))
        continue;
      factors.insert(factors.end(), divisors.begin(), divisors.end());
      std::erase_if(factors, [&](const Expr& factor) { return is_positive_scale(factor, flow_.ranges); });
      const auto is_number = [&](const Expr& factor) {
        return dims_in(factor, flow_) == 0 && !reads_value(factor) && !mentions(factor, "the shortfall");
      };
      if (factors.size() > (is_rebased ? 0 : 1) || !std::ranges::all_of(factors, is_number)) continue;
      if (rest) defer(Op::mul, with_args(power, {rest}));
      top.decay = decay;
      top.sign = factors.empty() ? Expr() : factors[0];
      top.weight = stand_in("weight", power->type, at, top.dims | over_, flow_);
      extreme = at;
      return top.weight;
    }
    return {};
  }

  Flow& flow_;
  Bits over_;
  std::vector<Expr> masks_;  ///< Around the part at hand.
};

/// That the condition holds for some term of the extreme's row. Bounds say so at once, and other masks are counted.
Expr has_terms(Flow& flow, const Expr& condition, const TileValue& top) {
  const std::vector<std::size_t> over = members_of(top.over);
  const FormIndex& dim = flow.dims[over[0]];
  Expr first = constant(Type::i64, 0);
  Expr end = dim.extent;
  bool is_range = over.size() == 1;
  for (const Expr& part : conjuncts(condition)) {
    const std::optional<Linear> margin = margin_in(part);
    const std::int64_t slope = margin ? coefficient_of(*margin, dim.name) : 0;
    const Expr rest = margin ? simplify(to_expr(*margin, Type::i64) - variable(dim.name) * slope) : Expr();
    // Arguments and data may be so large that the bounds wrap around.
    const auto may_wrap = [&](const Expr& node) {
      const bool is_free = node->op == Op::load || (node->op == Op::variable && dims_in(node, flow) == 0);
      return is_free && node->type == Type::i64 && range_of(node, flow.ranges).high > std::int64_t{1} << 40;
    };
    is_range = is_range && std::abs(slope) == 1 && !mentions(rest, dim.name) && !contains(rest, may_wrap);
    if (is_range && slope > 0) first = maximum(first, 1 - rest);
    if (is_range && slope < 0) end = minimum(end, rest);
  }
  if (is_range) return less(first, end);
  const Expr none = identity_of(Op::max, Type::i32);
  // Counting in the extreme's own dimensions keeps the count a vector over its rows.
  TileValue any = {.dims = top.dims, .over = top.over, .op = Op::max, .term = select(condition, 0, none)};
  return binary(Op::not_equal, add_value(flow, std::move(any)), none);
}

Expr add_rescaled_sum(Flow& flow, const Expr& term, Bits over) {
  Factoring factoring(flow, over);
  const Expr inside = factoring.inside(term);
  // Only a weight is sure to be small enough for a cast that a factor has moved across.
  if (!inside || !factoring.extreme) return {};
  const TileValue top = flow.values[*factoring.extreme];
  const bool is_masked = as_integer(factoring.present) != 1;
  if ((dims_in(factoring.present, flow) & ~(top.dims | over)) != 0) return {};
  // Where the extreme ends infinite, the formula has inf - inf in it: NaN, as is inf * 0. But a mask may leave out the
  // term that reaches an infinite extreme, and if not, that term's own weight is NaN.
  const Expr zero = constant(top.total->type, 0);
  const Expr farthest = identity_of(top.op == Op::max ? Op::min : Op::max, zero->type);
  const Expr end = is_masked ? select(equal(top.total, farthest), zero, top.total) : top.total;
  Expr value =
      add_value(flow, {.over = over, .term = inside, .online = Online::rescaled, .extreme = *factoring.extreme});
  if (!factoring.is_rebased) value = value + cast(value->type, end * zero);
  for (const auto& [op, factor] : factoring.masked) value = cast(value->type, binary(op, value, factor));
  if (is_masked) value = select(has_terms(flow, factoring.present, top), value, constant(value->type, 0));
  for (const auto& [op, factor] : factoring.unmasked) value = cast(value->type, binary(op, value, factor));
  return value;
}

/// `min(j if x ties with max(x) else nowhere for j)`, as in `argmax`.
Expr add_restarted(Flow& flow, Op op, const Expr& term, Bits over) {
  auto [place, conditions] = unmasked(term, identity_of(op, term->type));
  if (conditions.empty()) return {};
  const Expr test = conditions.back();
  conditions.pop_back();
  if (reads_total(place, flow, over) || reads_total(all_of(conditions), flow, over)) return {};
  for (std::size_t at = 0; at < flow.values.size(); ++at) {
    const TileValue& top = flow.values[at];
    if (!is_extreme_over(top, over)) continue;
    const Expr x = assuming(top.term, conditions);
    const Expr ties = top.op == Op::max ? less_equal(top.total, x) : less_equal(x, top.total);
    const std::array forms = {ties, binary(Op::logical_or, ties, binary(Op::not_equal, x, x))};
    if (std::ranges::count(forms, assuming(test, conditions)) == 0) continue;
    TileValue value = {.over = over, .op = op, .term = term, .online = Online::restarted, .extreme = at};
    if (op != Op::min || place->op != Op::variable || dims_in(place, flow) != over)
      return add_value(flow, std::move(value));
    // A column's number fits 32 bits, which halves the work.
    const Expr nowhere = identity_of(op, Type::i32);
    value.term = select(both(all_of(conditions), test), cast(Type::i32, place), nowhere);
    const Expr first = add_value(flow, std::move(value));
    return select(equal(first, nowhere), identity_of(op, term->type), cast(term->type, first));
  }
  return {};
}

/// `term` without a positive scale around it or around its unmasked arm; the scale goes to `scale`.
Expr unscaled(const Expr& term, Op op, const Ranges& ranges, Expr& scale) {
  const std::vector<Expr>& args = term->args;
  if (term->op == Op::select && args[2] == identity_of(op, term->type))
    return select(args[0], unscaled(args[1], op, ranges, scale), args[2]);
  for (std::size_t at = term->op == Op::mul ? 0 : 1; at < 2 && (term->op == Op::mul || term->op == Op::div); ++at) {
    if (!is_positive_scale(args[at], ranges)) continue;
    scale = term->op == Op::mul ? args[at] : binary(Op::div, constant(term->type, 1), args[at]);
    return args[1 - at];
  }
  return term;
}

}  // namespace

Expr add_reduction(Flow& flow, Op op, const Expr& term, Bits over) {
  Expr online;
  if (reads_total(term, flow, over))
    online = op == Op::add ? add_rescaled_sum(flow, term, over) : add_restarted(flow, op, term, over);
  return online ? online : add_value(flow, {.over = over, .op = op, .term = term});
}

void join_scales(Flow& flow) {
  for (std::size_t at = 0; at < flow.values.size(); ++at) {
    TileValue& top = flow.values[at];
    const auto ties = [&](const TileValue& other) { return other.online == Online::restarted && other.extreme == at; };
    if (!top.weight || top.total->type != Type::f32 || std::ranges::any_of(flow.values, ties)) continue;
    Expr scale;
    top.term = unscaled(top.term, top.op, flow.ranges, scale);
    const Expr shortfall = shortfall_variable(Type::f32);
    Expr rate = substitute(top.decay->args[0], {{shortfall->name, scale ? scale : constant(Type::f32, 1)}});
    if (top.decay->op == Op::exp)
      rate = rate * real_constant(Type::f32, static_cast<double>(std::numbers::log2e_v<float>));
    top.decay = unary(Op::exp2, shortfall * rate);
    if (scale) replace_everywhere(flow, Expr(top.total), top.total * scale);
  }
}

bool is_positive_scale(const Expr& number, const Ranges& ranges) {
  // Far enough inside the range of `f32` that a few such factors stay there.
  constexpr double largest = 1e6;
  if (number->op == Op::constant && is_float(number->type)) return number->real > 1 / largest && number->real < largest;
  if (is_integer(number->type)) {
    const Range range = range_of(number, ranges);
    return range.low > 0 && range.high <= std::int64_t{1} << 30;
  }
  const bool keeps_sign = (number->op == Op::cast && number->type >= Type::f32) || number->op == Op::sqrt ||
                          number->op == Op::rsqrt || number->op == Op::div;
  return keeps_sign &&
         std::ranges::all_of(number->args, [&](const Expr& arg) { return is_positive_scale(arg, ranges); });
}

}  // namespace warploom
