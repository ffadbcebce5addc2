#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// Without the steps that the arrays in `wanted` do not depend on.
Steps live_steps(Steps steps, NameSet wanted);

/// Has the steps that write the array write that of the element `copy` instead, in its type.
void store_in(Steps& steps, const std::string& array, const Expr& copy);

/// Takes from each definition the axes along which it is the same. The arrays in `fixed` keep theirs.
///
///   before: total[i, d] = sum(p[i, j] for j); o[i, d] = n[i, d] / total[i, d]
///   after:  total[i] = sum(p[i, j] for j); o[i, d] = n[i, d] / total[i]
Steps without_idle_axes(Steps steps, const NameSet& fixed, Symbols& symbols);

/// Where a step only copies a temporary that nothing changes afterwards, has that computed in its copy's place. The
/// arrays in `fixed` keep their names.
///
///   before: sum[i] = sum(x[i, j] for j); y[i] = sum[i]
///   after:  y[i] = sum(x[i, j] for j)
Steps without_copies(Steps steps, const NameSet& fixed, const Symbols& symbols);

}  // namespace warploom::gradient
