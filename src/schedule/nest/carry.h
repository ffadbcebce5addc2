#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// Keeps in a register what one iteration of a loop stores and the next one loads.
///
///   before: for t in 1..T { h[t, i] = a * h[t - 1, i] + x[t, i] }
///   after:  state = h[0, i]; for t in 1..T { state = a * state + x[t, i]; h[t, i] = state }
Block carry_in_registers(const Block& body, Draft& draft);

}  // namespace warploom
