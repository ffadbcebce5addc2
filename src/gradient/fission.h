#pragma once

#include "gradient/reverse.h"

namespace warploom::gradient {

/// Leaves in each reverse loop around sums or scatters only what its next iteration needs. The loop stores that for
/// each iteration, and the other steps then run for all iterations at once, or for all of one stretch.
///
///   before: for n backwards { d_v[n] = k[n] @ d_state; d_state = d_state + q[n] @ d_o[n] }
///   after:  for n backwards { tape[n] = d_state; d_state = d_state + q[n] @ d_o[n] }; d_v[n] = k[n] @ tape[n]
///
/// A tape that a product reads in a narrow type is stored in that type. `parameters` bound the sizes of new tapes.
void split_reverse_loops(Reversed& whole, const std::vector<Buffer>& parameters, Symbols& symbols);

}  // namespace warploom::gradient
