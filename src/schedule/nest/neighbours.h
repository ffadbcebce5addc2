#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// Makes one wide access of a thread's accesses to neighbouring elements, such as the parts of a complex number.
///
///   before: y[i, 0] = x[i, 0] + x[i, 1]; y[i, 1] = x[i, 0] - x[i, 1]
///   after:  copy x[i, 0..2] to a; b[0] = a[0] + a[1]; b[1] = a[0] - a[1]; copy b to y[i, 0..2]
Block with_neighbours_joined(Block block, Draft& draft);

}  // namespace warploom
