#include "gradient/sums.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/graph/nodes.h"
#include "analysis/integer_sets.h"
#include "gradient/exponentials.h"
#include "gradient/nests.h"

namespace warploom::gradient {
namespace {

/// A matrix that costs more, as `cost_of` counts, gets an array. Analysis may still compute it where it is read.
constexpr int cheapest_stored_matrix = 5;

Expr key_of(const Step& step) {
  Substitution numbers;
  std::vector<Expr> parts;
  std::vector<Index> order;
  for (const Expr& subscript : step.target->args) order.push_back(indices_in(subscript, step.indices).at(0));
  std::ranges::copy(indices_not_in(step.target, step.indices), std::back_inserter(order));
  for (const Index& index : order) {
    numbers[index.name] = variable(fmt::format("index {}", parts.size()));
    parts.push_back(index.extent);
  }
  parts.push_back(substitute(bundle({test_of(step.guards), step.value}), numbers));
  return call("a key", step.value->type, parts,
              {std::ssize(step.target->args), static_cast<std::int64_t>(step.combine.value_or(Op::constant))});
}

/// The guards that have no index outside `own`.
Guards guards_within(Guards guards, const std::vector<Index>& own, const std::vector<Index>& all) {
  const std::vector<Index> others = indices_not_in(bundle(variables_of(own)), all);
  std::erase_if(guards, [&](const Guard& guard) { return mentions(guard.test, others); });
  return guards;
}

/// The formula inside a rounding to `type`, or the factor itself.
Expr before_rounding(const Expr& factor, Type type) {
  const Expr inner = unwidened(factor);
  return inner->op == Op::cast && inner->type == type && inner->args[0]->type == wide(type) ? inner->args[0] : factor;
}

bool is_plain_matrix(const Expr& factor) {
  const Expr inner = unwidened(factor);
  if (inner->op != Op::select) return inner->op == Op::load;
  return inner->args[2] == constant(inner->type, 0) && !has_load(inner->args[0]) && is_plain_matrix(inner->args[1]);
}

}  // namespace

StepWriter::StepWriter(Symbols& symbols, const Steps& forward, const NameSet* own)
    : definitions(forward, own), symbols_(symbols) {
  for (const auto& [name, step] : definitions.all()) {
    if (!step->combine) known_.emplace_back(key_of(*step), name);
  }
}

void StepWriter::add(Step step) {
  NameSet written = writes_of(step);
  std::erase_if(
      known_, [&](const auto& entry) { return written.contains(entry.second) || mentions_any(entry.first, written); });
  if (step.span.line == 0) step.span = span;
  steps.push_back(std::move(step));
}

std::string StepWriter::new_local(const std::string& stem, Type type, const std::vector<Expr>& shape) {
  return *locals.insert(symbols_.new_array(stem, type, shape)).first;
}

Expr StepWriter::stored(const std::string& stem, const Expr& value, const Guards& guards,
                        const std::vector<Index>& indices, const std::vector<Index>& summed,
                        std::optional<Op> combine) {
  const std::vector<Index> kept = indices_not_in(bundle(variables_of(summed)), indices);
  const auto first_inner =
      std::ranges::find_if(guards, [&](const Guard& guard) { return mentions(guard.test, summed); });
  const Guards outer(guards.begin(), first_inner);
  const Guards inner(first_inner, guards.end());
  std::vector<Index> axes = indices_in(bundle({value, test_of(inner)}), kept);

  // A range saves work. Any other guard would only hide a product from the passes that look for one.
  const auto with_inner = [&](Guards first) {
    first.insert(first.end(), inner.begin(), inner.end());
    return first;
  };
  Guards leading = guards_within(outer, axes, indices);
  Guards ranges = leading;
  std::erase_if(ranges, [](const Guard& guard) { return !guard.is_range(); });
  if (is_safe(value, with_inner(ranges), indices, symbols_)) {
    leading = std::move(ranges);
  } else if (leading.size() < outer.size()) {
    std::vector<Index> slices = indices_not_in(bundle(variables_of(axes)), kept);
    const auto picks_segment = [&](const Guard& guard) {
      return guard.kind == Guard::Kind::segment && !mentions(guard.test, slices);
    };
    // A value that is the same for every segment needs no axis for them.
    leading = std::ranges::any_of(outer, picks_segment) ? outer : without_segments(outer, slices);
    // An equality only says which slice of an array the term belongs to, and that there is such a slice.
    eliminate_equalities(leading, slices);
    axes = indices_in(bundle({value, test_of(with_inner(leading))}), kept);
  }
  axes = in_memory_order(value, axes);

  Step step = {
      Step::Kind::define, axes, with_inner(leading), load("", value->type, variables_of(axes)), value, combine};
  step.indices.insert(step.indices.end(), summed.begin(), summed.end());
  const Expr key = key_of(step);
  const auto same = std::ranges::find(known_, key, [](const auto& entry) { return entry.first; });
  if (same != known_.end()) return load(same->second, value->type, step.target->args);
  const std::string name = new_local(stem, value->type, extents_of(axes));
  Expr element = step.target = load(name, value->type, step.target->args);
  add(std::move(step));
  known_.emplace_back(key, name);
  return element;
}

Term StepWriter::normalised(Term term, const std::vector<Index>& indices) {
  const ExprRule store = [&](const Expr& value) {
    return is_safe(value, {}, indices, symbols_) ? stored("lse", value, {}, indices) : Expr();
  };
  return with_log_sums(std::move(term), indices, definitions, store);
}

Expr StepWriter::as_matrix(Term side, Type type, const Guards& guards, const std::vector<Index>& indices) {
  if (side.factors.size() == 1 && side.divisors.empty() && is_plain_matrix(side.factors[0])) {
    Expr only = side.factors[0];
    if (const Expr pad = unwidened(only);
        pad->op == Op::select && implies(premises_over(indices, symbols_), pad->args[0]))
      only = cast(only->type, pad->args[1]);
    // Rows are gathered once, and not for each segment.
    const Guards within = guards_within(guards, indices_in(only, indices), indices);
    const auto segments = std::ranges::count(guards, Guard::Kind::segment, &Guard::kind);
    if (segments > 0 && within.size() + segments == guards.size() &&
        std::ranges::any_of(unwidened(only)->args, has_load))
      only = cast(only->type, stored("rows", unwidened(only), within, indices));
    return is_narrow(type) && unwidened_type(only) != type ? cast(wide(type), cast(type, only)) : only;
  }
  Term flat = {.divisors = side.divisors};
  for (const Expr& factor : side.factors) flat = times(std::move(flat), before_rounding(factor, type));
  Expr value = value_of(normalised(flat, indices));
  if (is_narrow(type)) value = cast(type, value);
  // An array for a window would hold each element once for each tap.
  const bool has_window = contains(value, [&](const Expr& part) {
    return part->op == Op::load &&
           std::ranges::any_of(part->args, [&](const Expr& at) { return indices_in(at, indices).size() > 1; });
  });
  const Guards own = guards_within(guards, indices_in(value, indices), indices);
  if (cost_of(value) >= cheapest_stored_matrix && !has_window && is_safe(value, own, indices, symbols_))
    value = stored("weight", value, own, indices);
  return cast(wide(value->type), value);
}

Expr StepWriter::as_matrices(const Term& term, const Guards& guards, const std::vector<Index>& indices,
                             const std::vector<Index>& over) {
  const std::vector<Index> kept = indices_not_in(bundle(variables_of(over)), indices);
  const auto has_own = [&](const Expr& a, const Expr& b) { return mentions(a, indices_not_in(b, kept)); };
  // The factors with the most indices are the matrices, and each of the others joins one that has its indices.
  std::vector<Expr> factors = term.factors;
  std::ranges::stable_sort(factors, std::greater(),
                           [&](const Expr& factor) { return indices_in(factor, indices).size(); });
  const auto second = std::ranges::find_if(factors, [&](const Expr& factor) {
    return has_own(factor, factors[0]) && has_own(factors[0], factor) && mentions(factor, indices_in(factors[0], over));
  });
  if (second == factors.end()) return value_of(term);
  std::array<Expr, 2> matrices = {factors[0], *second};
  factors.erase(second);
  factors.erase(factors.begin());
  // A matrix that is read as it is can be copied straight to the matrix units, so it is left alone if possible.
  if (is_plain_matrix(matrices[0])) std::swap(matrices[0], matrices[1]);
  std::array<Term, 2> sides = {Term{.factors = {matrices[0]}}, Term{.factors = {matrices[1]}}};
  const auto join = [&](const Expr& part, std::vector<Expr> Term::* list) {
    for (std::size_t side = 0; side < 2; ++side) {
      if (mentions(part, indices_not_in(matrices[side], indices))) continue;
      (sides[side].*list).push_back(part);
      return true;
    }
    return false;
  };
  if (!std::ranges::all_of(factors, [&](const Expr& part) { return join(part, &Term::factors); }) ||
      !std::ranges::all_of(term.divisors, [&](const Expr& part) { return join(part, &Term::divisors); })) {
    return value_of(term);
  }
  const Expr first = as_matrix(sides[0], term.operands, guards, indices);
  return first * as_matrix(sides[1], term.operands, guards, indices);
}

Term StepWriter::summed(const std::string& stem, Term term, const std::vector<Index>& indices, std::vector<Index> over,
                        bool is_final) {
  const std::vector<Index> kept = indices_not_in(bundle(variables_of(over)), indices);
  const Substitution values = eliminate_equalities(term.guards, over);
  term = mapped(std::move(term), [&](const Expr& expr) { return simplify(substitute(expr, values)); });
  if (over.empty()) return term;
  std::vector<Index> all = kept;
  all.insert(all.end(), over.begin(), over.end());
  term = normalised(std::move(term), all);

  Term outside = {.negated = term.negated};
  Guards inner;
  for (const Guard& guard : term.guards) {
    const bool is_inner =
        mentions(guard.test, over) || (!inner.empty() && !is_safe(guard.test, outside.guards, all, symbols_));
    (is_inner ? inner : outside.guards).push_back(guard);
  }
  Guards guards = outside.guards;
  guards.insert(guards.end(), inner.begin(), inner.end());

  // Where guards leave no term, a factor outside could turn the sum's zero into NaN.
  Term inside = {.operands = term.operands};
  const auto stays_out = [&](const Expr& part) {
    return inner.empty() ? !mentions(part, over) : symbols_.is_uniform(part);
  };
  for (const Expr& factor : term.factors) (stays_out(factor) ? outside : inside).factors.push_back(factor);
  for (const Expr& divisor : term.divisors) (stays_out(divisor) ? outside : inside).divisors.push_back(divisor);
  const Type type = value_of(term)->type;
  const Expr value = term.operands != Type::none && inside.factors.size() > 1 ? as_matrices(inside, guards, all, over)
                                                                              : value_of(inside, type);
  const Expr sum = stored(stem, cast(std::max(type, value->type), value), guards, all, over, Op::add);

  const auto is_finite = [](const Expr& factor) { return factor->op == Op::constant; };
  const bool keeps_zero = outside.divisors.empty() && std::ranges::all_of(outside.factors, is_finite);
  Guards has_terms;
  for (const Index& index : over)
    add_guards(has_terms, less(0, index.extent), keeps_zero ? Guard::Kind::reached : Guard::Kind::edge);
  has_terms = needed_guards(has_terms, kept, symbols_).value_or(Guards{{boolean(false)}});
  outside.guards.insert(outside.guards.begin(), has_terms.begin(), has_terms.end());
  if (!is_final && std::ranges::any_of(inner, &Guard::leaves_out) &&
      !has_term_throughout(outside.guards, inner, kept, over, symbols_)) {
    const Expr any = stored("reached", constant(Type::i32, 1), guards, all, indices_in(test_of(inner), over), Op::max);
    outside.guards.push_back({less(0, any), Guard::Kind::reached});
  }
  outside.factors.push_back(sum);
  return outside;
}

}  // namespace warploom::gradient
