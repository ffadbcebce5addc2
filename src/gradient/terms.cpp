#include "gradient/terms.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace warploom::gradient {
namespace {

/// A factor may be NaN, so a zero among the others no longer makes the term zero.
void rely_on_guards(Term& term) {
  for (Guard& guard : term.guards) {
    if (guard.kind == Guard::Kind::reached) guard.kind = Guard::Kind::condition;
  }
}

/// How many indices it has. Unlike sizes, those have a suffix.
std::size_t indices_of(const Expr& expr) {
  NameSet names;
  visit(expr, [&](const Expr& part) {
    if (part->op == Op::variable && plain_name(part->name) != part->name) names.insert(part->name);
  });
  return names.size();
}

Expr unconverted(const Expr& expr) { return expr->op == Op::cast ? expr->args[0] : expr; }

bool is_reached(const Guard& guard) { return guard.kind == Guard::Kind::reached; }

/// Takes from every term what all of them have in one of their lists.
std::vector<Expr> take_shared(std::vector<Term>& terms, std::vector<Expr> Term::* list) {
  std::vector<Expr> shared;
  for (const Expr& part : std::vector(terms[0].*list)) {
    if (!std::ranges::all_of(terms, [&](const Term& term) { return std::ranges::count(term.*list, part) > 0; }))
      continue;
    for (Term& term : terms) (term.*list).erase(std::ranges::find(term.*list, part));
    shared.push_back(part);
  }
  return shared;
}

Guards take_shared_guards(std::vector<Term>& terms) {
  Guards shared;
  for (Guard guard : Guards(terms[0].guards)) {
    const auto place_in = [&](const Term& term) { return std::ranges::find(term.guards, guard.test, &Guard::test); };
    // A guard that loads may need those before it.
    const auto may_lead = [&](const Term& term) {
      return place_in(term) != term.guards.end() && (!has_load(guard.test) || place_in(term) == term.guards.begin());
    };
    if (!std::ranges::all_of(terms, may_lead)) continue;
    for (Term& term : terms) {
      guard.kind = std::min(guard.kind, place_in(term)->kind);
      term.guards.erase(place_in(term));
    }
    shared.push_back(guard);
  }
  return shared;
}

/// Joins each two terms that are the arms of one choice.
void join_arms(std::vector<Term>& terms) {
  for (auto a = terms.begin(); a != terms.end(); ++a) {
    const auto b = std::find_if(a + 1, terms.end(), [&](const Term& other) {
      const Expr test = test_of(a->guards);
      return !other.guards.empty() &&
             (test_of(other.guards) == negation_of(test) || test == negation_of(test_of(other.guards)));
    });
    if (b == terms.end()) continue;
    const Expr test = test_of(a->guards);
    std::vector<Term> arms = {*a, *b};
    Term joined = {.factors = take_shared(arms, &Term::factors), .divisors = take_shared(arms, &Term::divisors)};
    joined.factors.push_back(select(test, value_of(arms[0]), value_of(arms[1])));
    *a = std::move(joined);
    terms.erase(b);
  }
}

}  // namespace

Term times_whole(Term term, const Expr& factor) {
  if (factor == constant(factor->type, 1)) return term;
  if (factor->op != Op::constant) rely_on_guards(term);
  term.factors.push_back(cast(wide(factor->type), factor));
  return term;
}

Term times(Term term, const Expr& factor) {
  const auto [factors, divisors, negated] = factors_of(factor);
  for (const Expr& part : factors) term = times_whole(std::move(term), part);
  for (const Expr& part : divisors) term = over(std::move(term), part);
  term.negated = term.negated != negated;
  return term;
}

Term over(Term term, const Expr& divisor) {
  rely_on_guards(term);
  term.divisors.push_back(divisor);
  return term;
}

Term negative(Term term) {
  term.negated = !term.negated;
  return term;
}

Term where(Term term, const Expr& test, Guard::Kind kind) {
  add_guards(term.guards, test, kind);
  return term;
}

Term zero_if(Term term, const Expr& test) {
  Term inner = {.divisors = std::exchange(term.divisors, {})};
  const auto varying =
      std::ranges::stable_partition(term.factors, [](const Expr& factor) { return !has_load(factor); });
  inner.factors.assign(varying.begin(), varying.end());
  term.factors.erase(varying.begin(), varying.end());
  const Expr value = value_of(inner);
  term.factors.push_back(select(test, constant(value->type, 0), value));
  return term;
}

Term mapped(Term term, const ExprRule& rule) {
  for (Guard& guard : term.guards) guard.test = rule(guard.test);
  for (Expr& factor : term.factors) factor = rule(factor);
  for (Expr& divisor : term.divisors) divisor = rule(divisor);
  return term;
}

Expr value_of(const Term& term, Type type) {
  // The widest type serves from the first operation on, so that an `f64` gradient loses nothing to an `f32` step.
  for (const std::vector<Expr>* list : {&term.factors, &term.divisors}) {
    for (const Expr& part : *list) type = std::max(type, part->type);
  }
  // Those with the fewest indices come first, so that what is the same along a row is worked out once for it.
  std::vector<std::tuple<std::size_t, Op, Expr>> parts;
  for (const Expr& factor : term.factors) parts.emplace_back(indices_of(factor), Op::mul, factor);
  for (const Expr& divisor : term.divisors) parts.emplace_back(indices_of(divisor), Op::div, divisor);
  std::ranges::stable_sort(parts, {}, [](const auto& part) { return std::get<0>(part); });
  // A reciprocal alone could overflow, unless it is that of a size.
  const auto first = std::ranges::find_if(parts, [](const auto& part) {
    return std::get<1>(part) == Op::mul || is_integer(unconverted(std::get<2>(part))->type);
  });
  if (first != parts.end()) std::rotate(parts.begin(), first, first + 1);
  Expr value;
  for (const auto& [indices, op, part] : parts)
    value = value || op == Op::div ? binary(op, value ? value : constant(type, 1), part) : cast(type, part);
  if (!value) value = constant(type, 1);
  return term.negated ? unary(Op::negate, value) : value;
}

Expr whole_value_of(const Term& term, Type type) {
  Guards guards = term.guards;
  std::erase_if(guards, is_reached);
  const Expr value = value_of(term, type);
  return select(test_of(guards), value, constant(value->type, 0));
}

Expr parts_of(const Term& term) { return bundle({test_of(term.guards), bundle(term.factors), bundle(term.divisors)}); }

Term merged(std::vector<Term> terms) {
  if (terms.size() == 1) return terms[0];
  Term sum = {.guards = take_shared_guards(terms)};
  join_arms(terms);
  if (std::ranges::any_of(terms, [](const Term& term) { return term.guards.empty(); })) {
    sum.factors = take_shared(terms, &Term::factors);
    sum.divisors = take_shared(terms, &Term::divisors);
  } else if (std::ranges::any_of(
                 terms, [](const Term& term) { return std::ranges::any_of(term.guards, &Guard::leaves_out); })) {
    Expr any = boolean(false);
    for (const Term& term : terms) any = binary(Op::logical_or, any, test_of(term.guards));
    sum.guards.push_back({any, Guard::Kind::reached});
  }
  Type type = Type::f32;
  for (const Term& term : terms) type = std::max(type, value_of(term)->type);
  std::ranges::stable_partition(terms, [](const Term& term) { return !term.negated; });
  Expr total;
  for (Term& term : terms) {
    const bool subtracts = total && std::exchange(term.negated, false);
    const Expr value = whole_value_of(term, type);
    total = total ? binary(subtracts ? Op::sub : Op::add, total, value) : value;
  }
  sum.factors.push_back(total);
  return sum;
}

}  // namespace warploom::gradient
