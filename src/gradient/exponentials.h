#pragma once

#include "gradient/definitions.h"
#include "gradient/terms.h"

namespace warploom::gradient {

// Rules for sums whose weights are exponentials of a matrix product. Such weights are too many to store, so a gradient
// computes them again, and these rules keep that cheap. A *normaliser* is a sum of exponentials.

/// The sum's term, with the formula of each such weight in place of its name.
Expr with_weights_inlined(const Step& sum, const Definitions& definitions);

/// The conditions that must hold for the term not to be zero, because a score is `-inf` where they fail.
std::vector<Expr> support_of(const Expr& term, const Definitions& definitions);

/// A part of a term that is the same throughout the sum, and that only scales it. Its gradient follows from the sum's
/// own value, with no second pass over the terms.
struct SteadyPart {
  Expr part;
  Term rate;  ///< The term's derivative by that part, divided by the term.
};
/// Finds the normalisers that scale the term, and hides them from differentiation.
Expr with_normalisers_held(const Expr& term, const std::vector<Index>& summed, const Definitions& definitions,
                           std::vector<SteadyPart>& held);
/// Shows them again.
Expr without_holds(const Expr& expr);

/// Moves each normaliser that divides a weight into its exponent. `stored` gives an array's element for a formula.
///
///   before: exp(s[i, j] - top[i]) / total[i]
///   after:  exp(s[i, j] - lse[i]), where lse[i] = top[i] + log(total[i])
Term with_log_sums(Term term, const std::vector<Index>& indices, const Definitions& definitions,
                   const ExprRule& stored);

}  // namespace warploom::gradient
