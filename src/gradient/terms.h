#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// One part of a gradient: a product where its guards hold, and zero elsewhere. The factors stay apart, so that they
/// can leave a sum, or be shared with other terms.
struct Term {
  Guards guards;
  std::vector<Expr> factors;
  std::vector<Expr> divisors;
  bool negated = false;
  /// Set while the term is on its way through a matrix product: the type that the two matrices are to have.
  Type operands = Type::none;
};

Term times(Term term, const Expr& factor);
/// Keeps the factor in one piece.
Term times_whole(Term term, const Expr& factor);
Term over(Term term, const Expr& divisor);
Term negative(Term term);
Term where(Term term, const Expr& test, Guard::Kind kind);
/// The term with a value of zero where the test holds. Unlike a guard, that does not hide a later factor's NaN.
Term zero_if(Term term, const Expr& test);
Term mapped(Term term, const ExprRule& rule);

/// Without the guards, in `type` or a wider one.
Expr value_of(const Term& term, Type type = Type::f32);
/// With the guards.
Expr whole_value_of(const Term& term, Type type);
/// One expression that mentions all that the term does.
Expr parts_of(const Term& term);

/// The sum of one or more terms, with the guards and the factors that they share taken out.
///
///   before: p * dp if j <= i;  -(p * delta) if j <= i
///   after:  p * (dp - delta) if j <= i
Term merged(std::vector<Term> terms);

}  // namespace warploom::gradient
