#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/statements.h"
#include "analysis/sweep.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr double largest_short_float = 448;
constexpr double unbounded = 1e100;

bool reads_total(const Expr& expr, const Sweep& sweep) {
  return std::ranges::any_of(sweep.folds, [&](const RowFold& fold) { return mentions(expr, fold.total->name); });
}

bool reads_score(const Expr& expr, const Sweep& sweep) {
  return std::ranges::any_of(sweep.scores, [&](const Product& score) { return mentions(expr, score.sum->name); });
}

bool varies_along_row(const Expr& expr, const Sweep& sweep) {
  return mentions(expr, sweep.column.name) || reads_score(expr, sweep);
}

bool can_lead(const RowFold& fold) {
  return (fold.op == Op::max || fold.op == Op::min) && fold.following == Following::none;
}

Expr add_fold(Sweep& sweep, RowFold fold) {
  const auto same = std::ranges::find_if(sweep.folds, [&](const RowFold& other) {
    return other.op == fold.op && other.term == fold.term && other.factor == fold.factor;
  });
  if (same != sweep.folds.end()) return same->total;
  fold.total = variable(fmt::format("total {}", sweep.folds.size()), wide(fold.term->type));
  sweep.folds.push_back(fold);
  return fold.total;
}

/// Takes a sum's term apart into what is summed and the factors that wait for the end of the row.
///
///   before: f32(bf16(exp(s - top) / total)) * f32(v)
///   after:  f32(bf16(weight)) * f32(v), divided by total
class Factoring {
 public:
  explicit Factoring(Sweep& sweep) : sweep_(sweep) {}

  /// Absent if the term reads a total in any other way.
  Expr inside(const Expr& term) {
    if (!reads_total(term, sweep_)) return term;
    const std::vector<Expr>& args = term->args;
    const auto waits = [&](const Expr& part) { return reads_total(part, sweep_) && !varies_along_row(part, sweep_); };
    if ((term->op == Op::mul || term->op == Op::div) && waits(args[1])) {
      (masks_ > 0 ? masked : unmasked).emplace_back(term->op, args[1]);
      return inside(args[0]);
    }
    if (term->op == Op::mul && waits(args[0])) return inside(args[1] * args[0]);
    if (term->op == Op::exp || term->op == Op::exp2) return weight_for(term);
    const bool is_masked =
        term->op == Op::select && args[2] == constant(term->type, 0) && !reads_total(args[0], sweep_);
    // One mask stands for all when the row has no terms, so no factor may wait between two.
    if (is_masked && !masked.empty()) return {};
    if (is_masked) {
      present = both(present, args[0]);
      ++masks_;
      const Expr kept = inside(args[1]);
      --masks_;
      return kept ? select(args[0], kept, args[2]) : kept;
    }
    const bool is_linear = term->op == Op::mul || term->op == Op::negate ||
                           (term->op == Op::div && !reads_total(args[1], sweep_)) ||
                           (term->op == Op::cast && is_float(args[0]->type));
    if (!is_linear || !is_float(term->type)) return {};
    std::vector<Expr> parts;
    for (const Expr& arg : args) {
      parts.push_back(inside(arg));
      if (!parts.back()) return {};
    }
    const bool has_short_range = term->op == Op::cast && is_narrow(term->type) && term->type != Type::bf16;
    if (has_short_range && largest(parts[0]) > largest_short_float) return {};
    return with_args(term, std::move(parts));
  }

  /// The factors that wait, by whether they were written under a mask.
  std::vector<std::pair<Op, Expr>> masked;
  std::vector<std::pair<Op, Expr>> unmasked;
  std::optional<std::size_t> leader;
  Expr present = boolean(true);  ///< Where the term is not masked away.

 private:
  /// A bound on the value's magnitude. A weight is larger while its leader still moves, but never above 1.
  [[nodiscard]] double largest(const Expr& value) const {
    const std::vector<Expr>& args = value->args;
    if (value->op == Op::constant)
      return is_float(value->type) ? std::abs(value->real) : std::abs(static_cast<double>(value->integer));
    if (value->type == Type::boolean || (leader && value == sweep_.folds[*leader].weight)) return 1;
    if (value->op == Op::cast || value->op == Op::negate) return largest(args[0]);
    if (value->op == Op::select) return std::max(largest(args[1]), largest(args[2]));
    if (value->op == Op::mul) return std::min(largest(args[0]) * largest(args[1]), unbounded);
    if (value->op == Op::div && args[1]->op == Op::constant)
      return std::min(unbounded, largest(args[0]) / largest(args[1]));
    return unbounded;
  }

  /// `exp((x - max(x)) * c)`, and its kin.
  Expr weight_for(const Expr& power) {
    for (std::size_t at = 0; at < sweep_.folds.size() && !leader; ++at) {
      RowFold& fold = sweep_.folds[at];
      if (!can_lead(fold) || !is_float(fold.total->type)) continue;
      const Expr gap = fold.op == Op::max ? fold.term - fold.total : fold.total - fold.term;
      const Expr shortfall = shortfall_variable(gap->type);
      const Expr decay = rewrite(power, [&](const Expr& node) { return node == gap ? shortfall : node; });
      auto [factors, divisors, negated] = factors_of(decay->args[0]);
      if (negated || std::erase(factors, shortfall) != 1 || (fold.decay && fold.decay != decay)) continue;
      const auto is_scale = [&](const Expr& factor) { return is_positive_scale(factor, sweep_); };
      if (!std::ranges::all_of(factors, is_scale) || !std::ranges::all_of(divisors, is_scale)) continue;
      fold.decay = decay;
      fold.weight = variable(fmt::format("weight {}", at), power->type);
      leader = at;
      return fold.weight;
    }
    return {};
  }

  Sweep& sweep_;
  int masks_ = 0;
};

/// Splits the term of a sum that has the width index into two narrow factors.
bool split_product(RowFold& fold, const Sweep& sweep) {
  if (fold.term->op != Op::mul) return false;
  const std::size_t own = mentions(fold.term->args[0], sweep.width->name) ? 0 : 1;
  const Type sum = fold.term->type;
  fold.factor = unwidened(fold.term->args[own]);
  fold.term = unwidened(fold.term->args[1 - own]);
  const auto has_weight = [&](const RowFold& other) {
    return other.weight && mentions(fold.factor, other.weight->name);
  };
  return fold.term->type == fold.factor->type && is_narrow(fold.term->type) && wide(fold.term->type) == sum &&
         !mentions(fold.term, sweep.width->name) && mentions(fold.factor, sweep.column.name) &&
         !reads_score(fold.factor, sweep) && std::ranges::none_of(sweep.folds, has_weight);
}

Expr add_sum(Sweep& sweep, const Expr& term) {
  Factoring factoring(sweep);
  RowFold fold = {.term = factoring.inside(term)};
  // Only a weight is sure to be small enough for a cast that a factor has moved across.
  if (!fold.term || (!factoring.leader && !(factoring.masked.empty() && factoring.unmasked.empty()))) return {};
  if (sweep.width && mentions(fold.term, sweep.width->name) && !split_product(fold, sweep)) return {};
  if (!factoring.leader) return add_fold(sweep, fold);
  fold.following = Following::rescaled;
  fold.leader = *factoring.leader;
  const bool is_masked = as_integer(factoring.present) != 1;
  if (is_masked && sweep.width && mentions(factoring.present, sweep.width->name)) return {};
  // Where the leader ends infinite, the formula has inf - inf in it: NaN, as is inf * 0. But a mask may leave out the
  // term that reaches an infinite extreme, and if not, that term's own weight is NaN.
  const RowFold& leader = sweep.folds[fold.leader];
  const Expr zero = constant(leader.total->type, 0);
  const Expr extreme = identity_of(leader.op == Op::max ? Op::min : Op::max, zero->type);
  const Expr top = is_masked ? select(equal(leader.total, extreme), zero, leader.total) : leader.total;
  Expr value = add_fold(sweep, fold);
  value = value + cast(value->type, top * zero);
  for (const auto& [op, factor] : factoring.masked) value = cast(value->type, binary(op, value, factor));
  if (is_masked) {
    const Expr none = identity_of(Op::max, Type::i32);
    const Expr any = add_fold(sweep, {.op = Op::max, .term = select(factoring.present, 0, none)});
    value = select(equal(any, none), constant(value->type, 0), value);
  }
  for (const auto& [op, factor] : factoring.unmasked) value = cast(value->type, binary(op, value, factor));
  return value;
}

/// `min(j if x ties with max(x) else nowhere for j)`, as in `argmax`.
Expr add_tie(Sweep& sweep, Op op, const Expr& term) {
  if (term->op != Op::select || term->args[2] != identity_of(op, term->type) || reads_total(term->args[1], sweep))
    return {};
  for (std::size_t at = 0; at < sweep.folds.size(); ++at) {
    const Expr top = sweep.folds[at].total;
    const Expr x = sweep.folds[at].term;
    const Expr ties = sweep.folds[at].op == Op::max ? less_equal(top, x) : less_equal(x, top);
    const std::array forms = {ties, binary(Op::logical_or, ties, binary(Op::not_equal, x, x))};
    if (!can_lead(sweep.folds[at]) || std::ranges::count(forms, term->args[0]) == 0) continue;
    RowFold fold = {.op = op, .term = term, .following = Following::restarted, .leader = at};
    if (op != Op::min || term->args[1] != variable(sweep.column.name)) return add_fold(sweep, fold);
    // A column's number fits 32 bits, which halves the work.
    const Expr nowhere = identity_of(op, Type::i32);
    fold.term = select(term->args[0], cast(Type::i32, term->args[1]), nowhere);
    const Expr first = add_fold(sweep, fold);
    return select(equal(first, nowhere), term->args[2], cast(term->type, first));
  }
  return {};
}

}  // namespace

Expr shortfall_variable(Type type) { return variable("the shortfall", type); }

Expr add_online_fold(Sweep& sweep, Op op, const Expr& term) {
  if (op == Op::add) return add_sum(sweep, term);
  if (sweep.width && mentions(term, sweep.width->name)) return {};
  return reads_total(term, sweep) ? add_tie(sweep, op, term) : add_fold(sweep, {.op = op, .term = term});
}

bool is_on_indices(const Expr& condition, const Sweep& sweep) {
  const auto is_data = [&](const Expr& node) {
    const auto moves = [&](const Index& row) { return mentions(node, row.name); };
    return is_float(node->type) ||
           (node->op == Op::load && (varies_along_row(node, sweep) || std::ranges::any_of(sweep.rows, moves)));
  };
  return !contains(condition, is_data) && !reads_score(condition, sweep) && !reads_total(condition, sweep);
}

bool is_positive_scale(const Expr& value, const Sweep& sweep) {
  // Far enough inside the range of `f32` that a few such factors stay there.
  constexpr double largest = 1e6;
  if (value->op == Op::constant) {
    const double number = is_float(value->type) ? value->real : static_cast<double>(value->integer);
    return number > 1 / largest && number < largest;
  }
  if (std::ranges::count(sweep.depth, value, &Index::extent) > 0 || value == sweep.column.extent) return true;
  const bool keeps_sign = (value->op == Op::cast && value->type >= Type::f32 && is_float(value->type)) ||
                          value->op == Op::sqrt || value->op == Op::rsqrt || value->op == Op::div;
  return keeps_sign && std::ranges::all_of(value->args, [&](const Expr& arg) { return is_positive_scale(arg, sweep); });
}

}  // namespace warploom
