#include "gradient/formulas.h"

#include <algorithm>
#include <utility>

#include "gradient/activity.h"
#include "gradient/exponentials.h"
#include "gradient/partials.h"

namespace warploom::gradient {
namespace {

// Past these costs, as `cost_of` counts, a gradient gets an array. That keeps the formulas of a long chain short.
constexpr int largest_shared_gradient = 24;
constexpr int largest_gradient = 120;

/// Whether it only reads an element: perhaps converted, negated or padded.
bool is_view(const Expr& expr) {
  if (expr->op == Op::select) return is_view(expr->args[1]) && expr->args[2]->op == Op::constant;
  return expr->op == Op::cast || expr->op == Op::negate ? is_view(expr->args[0])
                                                        : expr->args.empty() || expr->op == Op::load;
}

class Chain {
 public:
  Chain(const Step& step, const NameSet& active, const NameSet& results, StepWriter& writer, Symbols& symbols)
      : step_(step), active_(active), results_(results), writer_(writer), symbols_(symbols) {}

  std::vector<Contribution> run(std::vector<Term> terms) {
    for (Term& term : terms) term = writer_.normalised(std::move(term), step_.indices);
    Term gradient = merged(std::move(terms));
    const Guards own = std::exchange(gradient.guards, step_.guards);
    for (const Guard& guard : own) add_guard(gradient.guards, guard);
    if (gradient::is_matrix_product(step_)) {
      gradient = as_matrix(std::move(gradient));
    } else if (is_large(gradient)) {
      gradient = in_array(std::move(gradient), Type::none);
    }

    Expr value = step_.value;
    if (step_.combine == Op::max || step_.combine == Op::min) {
      gradient = shared_among_ties(std::move(gradient));
    } else if (step_.combine == Op::add && step_.kind == Step::Kind::define) {
      value = with_weights_inlined(step_, writer_.definitions);
      if (gradient.operands != Type::none) value = past_normalisers(value, gradient, own);
      add_guards(gradient.guards, all_of(support_of(value, writer_.definitions)), Guard::Kind::condition);
    }
    descend(value, std::move(gradient), step_.indices);
    return std::move(found_);
  }

 private:
  [[nodiscard]] std::string stem() const { return "d_" + step_.target->name; }

  [[nodiscard]] bool is_large(const Term& gradient) const {
    int leaves = 0;
    visit_slopes(step_.value, [&](const Expr& leaf, bool) { leaves += active_.contains(leaf->name) ? 1 : 0; });
    const int cost = cost_of(bundle(gradient.factors)) + (gradient.divisors.size() > 2 ? largest_gradient : 0);
    return cost > (leaves > 1 || step_.combine ? largest_shared_gradient : largest_gradient);
  }

  /// The term with its factors in one array, but for those that are the same everywhere. With a narrow `type` the
  /// array has that.
  Term in_array(Term gradient, Type type) {
    Term inner;
    for (const auto list : {&Term::factors, &Term::divisors}) {
      // A row's divisor may yet meet the exponential that it normalises.
      if (list == &Term::divisors && type == Type::none && gradient.divisors.size() <= 2) continue;
      std::erase_if(gradient.*list, [&](const Expr& part) {
        if (!symbols_.is_uniform(part)) (inner.*list).push_back(part);
        return !symbols_.is_uniform(part);
      });
    }
    const Expr value = is_narrow(type) ? cast(type, value_of(inner)) : value_of(inner);
    const Expr element = writer_.stored(stem(), value, gradient.guards, step_.indices);
    gradient.factors.push_back(cast(wide(element->type), element));
    return gradient;
  }

  /// The gradient of a matrix product as a matrix of its factors' type, which both of the products that follow share.
  /// One that is such a matrix already keeps the scales of its rows or columns apart.
  Term as_matrix(Term gradient) {
    const Type narrow = operand_type(step_);
    const Type type = narrow != Type::none ? narrow : step_.value->type;
    const std::size_t rank = indices_in(step_.target, step_.indices).size();
    const auto is_full = [&](const Expr& part) { return indices_in(part, step_.indices).size() >= rank; };
    const auto full = std::ranges::find_if(gradient.factors, is_full);
    const bool is_ready = std::ranges::count_if(gradient.factors, is_full) == 1 &&
                          std::ranges::none_of(gradient.divisors, is_full) && unwidened(*full)->op == Op::load &&
                          (narrow == Type::none || narrow == Type::tf32 || unwidened(*full)->type == type);
    if (!is_ready) gradient = in_array(std::move(gradient), type);
    gradient.operands = type;
    return gradient;
  }

  Term shared_among_ties(Term gradient) {
    const Expr& term = step_.value;
    const Expr ties = binary(Op::logical_or, equal(term, step_.target), binary(Op::not_equal, term, term));
    Step count = step_;
    count.combine = Op::add;
    count.value = select(ties, constant(term->type, 1), constant(term->type, 0));
    const std::string name = writer_.new_local("ties", term->type, symbols_.arrays.at(step_.target->name).shape);
    const Expr element = count.target = load(name, term->type, step_.target->args);
    writer_.add(std::move(count));
    return zero_if(over(std::move(gradient), element), unary(Op::logical_not, ties));
  }

  /// Differentiates by the normalisers that scale the whole sum, and returns its term with those hidden.
  Expr past_normalisers(const Expr& value, const Term& gradient, const Guards& own) {
    const std::vector<Index> kept = indices_in(step_.target, step_.indices);
    if (!covers_array(step_.target, kept, symbols_)) return value;
    std::vector<SteadyPart> parts;
    Expr rest = with_normalisers_held(value, indices_not_in(step_.target, step_.indices), writer_.definitions, parts);
    Term whole = times_whole(gradient, known(step_.target));
    whole.operands = Type::none;
    whole.guards.assign(step_.guards.begin(),
                        step_.guards.begin() + static_cast<std::ptrdiff_t>(leading_guards(step_)));
    for (const Guard& guard : own) add_guard(whole.guards, guard);
    if (!std::ranges::all_of(parts,
                             [&](const SteadyPart& each) { return is_safe(each.part, whole.guards, kept, symbols_); }))
      return value;
    for (const auto& [part, rate] : parts) descend(part, times(whole, value_of(rate, part->type)), kept);
    return rest;
  }

  /// A result in place of its own formula, where that formula reads a reduction of the result's size, which would
  /// otherwise have to be saved as well.
  [[nodiscard]] Expr known(const Expr& formula) const {
    Expr value = without_holds(formula);
    for (const std::string& name : results_) {
      const auto found = writer_.definitions.all().find(name);
      if (found == writer_.definitions.all().end() || found->second->combine) continue;
      const Step& result = *found->second;
      Expr own = result.value;
      if (own->op == Op::cast && is_float(own->args[0]->type)) own = Expr(own->args[0]);
      Expr anchor;
      visit(own, [&](const Expr& part) {
        const auto is_as_large = [&](const Step& step) {
          return step.combine && step.target->args.size() >= result.indices.size();
        };
        if (part->op == Op::load && part->args == result.target->args &&
            writer_.definitions.any_source(part, is_as_large))
          anchor = part;
      });
      if (anchor) value = with_result(value, own, anchor, result.target);
    }
    return value;
  }

  static Expr with_result(const Expr& expr, const Expr& formula, const Expr& anchor, const Expr& result) {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op != formula->op) return part;
      Expr element;
      visit(part, [&](const Expr& inner) {
        if (inner->op == Op::load && inner->name == anchor->name) element = inner;
      });
      const bool matches = element && substitute(formula, indices_at(anchor, element)) == part;
      return matches ? cast(part->type, with_args(result, element->args)) : part;
    });
  }

  void descend(const Expr& expr, Term term, std::vector<Index> indices) {
    if (!is_active(expr, active_)) return;
    if (expr->op == Op::load || expr->op == Op::variable) {
      // Solving the subscripts may split an index, and would then give each row's log-sum-exp a second array.
      if (term.operands != Type::none) term = writer_.normalised(std::move(term), indices);
      found_.push_back({expr, std::move(term), std::move(indices)});
      return;
    }
    // What is the same along an index gets the sum along it, so that the rest of its formula is done once.
    const std::vector<Index> missing = indices_not_in(expr, indices);
    if (!missing.empty() && !is_view(expr) && !mentions(test_of(without_segments(term.guards, missing)), missing)) {
      const std::vector<Index> kept = in_memory_order(expr, indices_in(expr, indices));
      indices = kept;
      indices.insert(indices.end(), missing.begin(), missing.end());
      term = writer_.summed(stem(), std::move(term), indices, missing, false);
      indices = kept;
    }
    if (expr->op == Op::mul && expr->args[0] == expr->args[1]) {
      term = times(times(std::move(term), constant(expr->type, 2)), known(expr->args[0]));
      return descend(expr->args[0], std::move(term), std::move(indices));
    }
    const ExprRule rule = [&](const Expr& part) { return known(part); };
    for (std::size_t at = 0; at < expr->args.size(); ++at) {
      if (is_active(expr->args[at], active_))
        descend(expr->args[at], mapped(chained(expr, at, term, rule), without_holds), indices);
    }
  }

  const Step& step_;
  const NameSet& active_;
  const NameSet& results_;
  StepWriter& writer_;
  Symbols& symbols_;
  std::vector<Contribution> found_;
};

}  // namespace

bool is_active(const Expr& expr, const NameSet& active) {
  bool found = false;
  visit_slopes(expr, [&](const Expr& leaf, bool /*is_sure*/) { found = found || active.contains(leaf->name); });
  return found;
}

std::vector<Contribution> contributions_of(const Step& step, std::vector<Term> gradient, const NameSet& active,
                                           const NameSet& results, StepWriter& writer, Symbols& symbols) {
  return Chain(step, active, results, writer, symbols).run(std::move(gradient));
}

}  // namespace warploom::gradient
