#pragma once

#include "gradient/sums.h"

namespace warploom::gradient {

/// What one step adds to the gradient of an element that it reads, at each point of the indices.
struct Contribution {
  Expr element;  ///< A load, or a number that is passed by value.
  Term term;
  std::vector<Index> indices;
};

/// The chain rule through one step, given the terms of the gradient of its target. `results` may stand in for their
/// formulas.
std::vector<Contribution> contributions_of(const Step& step, std::vector<Term> gradient, const NameSet& active,
                                           const NameSet& results, StepWriter& writer, Symbols& symbols);

/// Whether a gradient can pass from the expression to one of the arrays.
bool is_active(const Expr& expr, const NameSet& active);

}  // namespace warploom::gradient
