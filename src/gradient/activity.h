#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// Visits the elements and the numbers passed by value through which a gradient can leave the expression. `is_sure` is
/// false for those in an arm of a choice.
void visit_slopes(const Expr& expr, const std::function<void(const Expr& leaf, bool is_sure)>& visitor);

/// The arrays on a way that has a slope from one of `inputs` to one of `outputs`, and through none of `idle`.
NameSet active_arrays(const Steps& steps, const NameSet& inputs, const NameSet& outputs, const NameSet& idle);

/// The arrays whose values reach one of `outputs` on a way that has no condition.
NameSet surely_used(const Steps& steps, const NameSet& outputs);

}  // namespace warploom::gradient
