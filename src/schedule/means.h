#pragma once

#include "ir/kernel.h"
#include "ir/stmt.h"

namespace warploom {

/// Holds each mean that is subtracted from something between the least and the greatest of its terms. The mean of equal
/// values is then exact, whatever their sum rounds to. A norm would magnify the one unit that it might else be off.
///
///   before: for k in 0..N { s += x[k] };                            y[k] = x[k] - s / N
///   after:  for k in 0..N { s += x[k]; lo min= x[k]; hi max= x[k] };  y[k] = x[k] - min(max(s / N, lo), hi)
Kernel with_bounded_means(Kernel kernel);

}  // namespace warploom
