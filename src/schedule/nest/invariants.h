#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// Works out before each of a point's loops the floats that come from memory and are the same in all its iterations.
/// The vendor's compiler cannot, since it does not know that the loop's stores leave them alone.
///
///   before: for r { y[r, c] = x[r, c] * rsqrt(v[c]) }
///   after:  let steady = rsqrt(v[c]); for r { y[r, c] = x[r, c] * steady }
Block with_invariants_hoisted(const Block& body, Draft& draft);

}  // namespace warploom
