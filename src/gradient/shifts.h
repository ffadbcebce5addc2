#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// The maxima and minima that could take any value without changing the arrays in `kept`, as the one that a softmax
/// subtracts could. The gradients that reach them add up to zero, and so need not be computed.
NameSet idle_extremes(const Steps& steps, const NameSet& kept);

}  // namespace warploom::gradient
