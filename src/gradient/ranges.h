#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// The extent of an axis that the loop's index must stay inside, or an absent one.
Expr axis_walked_by(const For& loop, const Symbols& symbols);

/// Whether both bounds come from one array, as those of a sparse matrix's rows do.
bool are_offsets(const Expr& begin, const Expr& end);

/// Keeps a range from data inside the axis that it walks, and tests the range once in `symbols.reports`. What the loop
/// works out then cannot fault, so the gradient may work it out again in place of storing it.
///
///   before: for j in first[i]..i + 1 { s[j] = ... }
///   after:  for j in max(first[i], 0)..i + 1 { s[j] = ... }
Block with_ranges_clamped(Block body, Symbols& symbols);

}  // namespace warploom::gradient
