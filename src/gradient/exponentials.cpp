#include "gradient/exponentials.h"

#include <algorithm>
#include <cmath>

namespace warploom::gradient {
namespace {

/// As `cost_of` counts.
constexpr int largest_weight = 100;
/// How many definitions a question looks through.
constexpr int deepest_look = 8;
/// Beside a larger maximum, the logarithm of a total would lose its digits.
constexpr double largest_plain_score = 1000;
constexpr const char* hold = "a hold";

bool is_zero(const Expr& expr) { return expr == constant(expr->type, 0); }

/// The operands that the operation is proportional to.
std::vector<std::size_t> linear_operands(const Expr& expr) {
  if (!is_float(expr->type)) return {};
  switch (expr->op) {
    case Op::mul: return {0, 1};
    case Op::cast:
    case Op::negate:
    case Op::div: return {0};
    case Op::select:
      if (is_zero(expr->args[2])) return {1};
      return is_zero(expr->args[1]) ? std::vector<std::size_t>{2} : std::vector<std::size_t>();
    default: return {};
  }
}

/// Applies the rule to the expression, and then to each part that it is proportional to.
Expr with_factors_mapped(const Expr& whole, const ExprRule& rule) {
  const Expr expr = rule(whole);
  std::vector<Expr> args = expr->args;
  for (const std::size_t at : linear_operands(expr)) args[at] = with_factors_mapped(args[at], rule);
  return with_args(expr, std::move(args));
}

bool is_weight(const Expr& expr, const Definitions& definitions) {
  return expr->op == Op::exp &&
         definitions.any_source(expr, [](const Step& step) { return gradient::is_matrix_product(step); });
}

bool has_weight(const Expr& expr, const Definitions& definitions, int depth = deepest_look) {
  if (const Expr formula = depth > 0 ? definitions.formula_of(expr) : Expr())
    return has_weight(formula, definitions, depth - 1);
  return is_weight(expr, definitions) || std::ranges::any_of(linear_operands(expr), [&](std::size_t at) {
           return has_weight(expr->args[at], definitions, depth);
         });
}

/// Whether it is a sum of exponentials and other things that are never negative. `sums` counts the reductions in it.
bool is_positive(const Expr& expr, const Definitions& definitions, int& sums, int depth = deepest_look) {
  const auto holds_of = [&](const Expr& part) { return is_positive(part, definitions, sums, depth); };
  if (const Step* step = depth > 0 ? definitions.find(expr) : nullptr) {
    sums += step->combine == Op::add ? 1 : 0;
    return step->combine.value_or(Op::add) == Op::add && is_positive(step->value, definitions, sums, depth - 1);
  }
  switch (expr->op) {
    case Op::exp: return true;
    case Op::constant: return is_float(expr->type) && expr->real >= 0;
    case Op::cast:
    case Op::add: return std::ranges::all_of(expr->args, holds_of);
    case Op::select: return holds_of(expr->args[1]) && holds_of(expr->args[2]);
    default: return false;
  }
}

bool is_normaliser(const Expr& expr, const Definitions& definitions) {
  int sums = 0;
  return is_positive(expr, definitions, sums) && sums > 0;
}

bool is_reciprocal(const Expr& expr, const Definitions& definitions) {
  return expr->op == Op::div && !has_load(expr->args[0]) && is_normaliser(expr->args[1], definitions);
}

void add_support(const Expr& score, const Definitions& definitions, std::vector<Expr>& support, int depth) {
  const std::vector<Expr>& args = score->args;
  const auto look_at = [&](const Expr& part) { add_support(part, definitions, support, depth); };
  const auto is_lowest = [](const Expr& arm) { return arm == identity_of(Op::max, arm->type); };
  if (const Expr formula = depth > 0 ? definitions.formula_of(score) : Expr()) {
    add_support(formula, definitions, support, depth - 1);
  } else if (score->op == Op::select && (is_lowest(args[1]) || is_lowest(args[2]))) {
    support.push_back(is_lowest(args[2]) ? args[0] : negation_of(args[0]));
    look_at(args[is_lowest(args[2]) ? 1 : 2]);
  } else if (score->op == Op::add) {
    std::ranges::for_each(args, look_at);
  } else if ((is_float(score->type) && (score->op == Op::sub || score->op == Op::cast)) ||
             ((score->op == Op::mul || score->op == Op::div) && !has_load(args[1]))) {
    // Under a scale that is not positive the weight is infinite or NaN, and so is the sum.
    look_at(args[0]);
  }
}

/// Whether a score is a scaled product or `-inf`. One with a bias may be huge, as a mask of -1e9 makes it.
bool is_moderate(const Expr& score, const Definitions& definitions, int depth = deepest_look) {
  if (const Expr formula = depth > 0 ? definitions.formula_of(score) : Expr())
    return is_moderate(formula, definitions, depth - 1);
  const auto holds_of = [&](const Expr& part) { return is_moderate(part, definitions, depth); };
  switch (score->op) {
    case Op::load: return definitions.find(score) != nullptr && definitions.find(score)->combine == Op::add;
    case Op::constant: return std::isinf(score->real) || std::abs(score->real) <= largest_plain_score;
    case Op::tanh: return true;
    case Op::select: return holds_of(score->args[1]) && holds_of(score->args[2]);
    case Op::mul:
      return std::ranges::any_of(score->args, [&](const Expr& arg) { return has_load(arg) && holds_of(arg); });
    case Op::div:
    case Op::negate:
    case Op::cast: return holds_of(score->args[0]);
    case Op::add:
    case Op::sub: return std::ranges::all_of(score->args, holds_of);
    default: return false;
  }
}

/// The terms of an exponent, with a scale that has no load multiplied out.
std::vector<Expr> exponent_terms(const Expr& exponent) {
  if ((exponent->op != Op::mul && exponent->op != Op::div) || has_load(exponent->args[1])) return terms_of(exponent);
  std::vector<Expr> terms = exponent_terms(exponent->args[0]);
  for (Expr& term : terms) {
    const bool is_negated = term->op == Op::negate;
    term = binary(exponent->op, is_negated ? term->args[0] : term, exponent->args[1]);
    if (is_negated) term = unary(Op::negate, term);
  }
  return terms;
}

Expr sum_of(const std::vector<Expr>& terms) {
  Expr sum;
  for (const Expr& term : terms) sum = !sum ? term : term->op == Op::negate ? sum - term->args[0] : sum + term;
  return sum;
}

class LogSums {
 public:
  LogSums(const std::vector<Index>& indices, const Definitions& definitions, const ExprRule& stored)
      : indices_(indices), definitions_(definitions), stored_(stored) {}

  /// `expr / total` with the total in an exponent; absent if there is none to take it.
  [[nodiscard]] Expr divided(const Expr& expr, const Expr& total) const {
    if (!is_normaliser(total, definitions_)) return {};
    bool is_done = false;
    const Expr result = with_factors_mapped(expr, [&](const Expr& part) {
      if (is_done || !is_weight(part, definitions_) || part->type != total->type) return part;
      const Expr exponent = lowered(part->args[0], total);
      is_done = static_cast<bool>(exponent);
      return exponent ? unary(Op::exp, exponent) : part;
    });
    return is_done ? result : Expr();
  }

 private:
  [[nodiscard]] Expr lowered(const Expr& exponent, const Expr& total) const {
    const std::vector<Index> others = indices_not_in(total, indices_);
    std::vector<Expr> scores;
    std::vector<Expr> shifts;
    for (const Expr& term : exponent_terms(exponent)) {
      const bool is_shift = term->op == Op::negate && !mentions(term, others);
      (is_shift ? shifts : scores).push_back(is_shift ? term->args[0] : term);
    }
    // Without the maximum that the total was summed under, the exponent is some other one.
    if (scores.empty() || !mentions(bundle(scores), others)) return {};
    const bool joins = is_moderate(sum_of(scores), definitions_);
    if (!joins) shifts.clear();
    shifts.push_back(unary(Op::log, total));
    const Expr log_sum = stored_(sum_of(shifts));
    return log_sum ? (joins ? sum_of(scores) : exponent) - log_sum : Expr();
  }

  const std::vector<Index>& indices_;
  const Definitions& definitions_;
  const ExprRule& stored_;
};

}  // namespace

Expr with_weights_inlined(const Step& sum, const Definitions& definitions) {
  const std::vector<Index> summed = indices_not_in(sum.target, sum.indices);
  const ExprRule inlined = [&](const Expr& part) {
    const Expr formula = definitions.formula_of(part);
    if (!formula) return part;
    const bool is_wanted =
        mentions(part, summed) ? has_weight(formula, definitions) : is_reciprocal(formula, definitions);
    return is_wanted ? formula : part;
  };
  Expr term = sum.value;
  for (int depth = 0; depth < deepest_look; ++depth) {
    const Expr next = with_factors_mapped(term, inlined);
    if (next == term || cost_of(next) > largest_weight) break;
    term = next;
  }
  return term;
}

std::vector<Expr> support_of(const Expr& term, const Definitions& definitions) {
  std::vector<Expr> support;
  if (term->op == Op::exp) add_support(term->args[0], definitions, support, deepest_look);
  // Under a choice, a score's condition may not be safe to evaluate.
  for (const std::size_t at : term->op == Op::select ? std::vector<std::size_t>() : linear_operands(term))
    std::ranges::copy(support_of(term->args[at], definitions), std::back_inserter(support));
  for (const std::size_t at : term->op == Op::select ? linear_operands(term) : std::vector<std::size_t>())
    std::ranges::remove_copy_if(support_of(term->args[at], definitions), std::back_inserter(support), has_load);
  return support;
}

Expr with_normalisers_held(const Expr& term, const std::vector<Index>& summed, const Definitions& definitions,
                           std::vector<SteadyPart>& held) {
  const auto hidden = [&](const Expr& part, Term rate) {
    held.push_back({part, std::move(rate)});
    return call(hold, part->type, {part});
  };
  const auto is_log_sum = [&](const Expr& part) {
    return !mentions(part, summed) &&
           definitions.any_source(part, [&](const Step& step) { return is_normaliser(step.target, definitions); });
  };
  return with_factors_mapped(term, [&](const Expr& part) {
    const std::vector<Expr>& args = part->args;
    if (part->op == Op::div && !mentions(args[1], summed) && is_normaliser(args[1], definitions))
      return with_args(part, {args[0], hidden(args[1], negative(over({}, args[1])))});
    if (part->op != Op::exp || args[0]->op != Op::sub || !is_log_sum(args[0]->args[1])) return part;
    return with_args(part, {with_args(args[0], {args[0]->args[0], hidden(args[0]->args[1], negative({}))})});
  });
}

Expr without_holds(const Expr& expr) {
  return rewrite(expr,
                 [](const Expr& part) { return part->op == Op::call && part->name == hold ? part->args[0] : part; });
}

Term with_log_sums(Term term, const std::vector<Index>& indices, const Definitions& definitions,
                   const ExprRule& stored) {
  const LogSums log_sums(indices, definitions, stored);
  for (Expr& factor : term.factors) {
    factor = with_factors_mapped(factor, [&](const Expr& part) {
      const Expr result = part->op == Op::div ? log_sums.divided(part->args[0], part->args[1]) : Expr();
      return result ? result : part;
    });
    std::erase_if(term.divisors, [&](const Expr& divisor) {
      const Expr result = log_sums.divided(factor, divisor);
      if (result) factor = result;
      return static_cast<bool>(result);
    });
  }
  return term;
}

}  // namespace warploom::gradient
