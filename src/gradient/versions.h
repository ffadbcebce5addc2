#pragma once

#include "gradient/flatten.h"

namespace warploom::gradient {

/// Makes each step that writes all of an array the definition of a new one, so that no old value is lost. A loop hands
/// such an array to its next iteration by a copy at the end of its body. `latest` receives the name that each array
/// goes by after the last step.
///
///   before: y[i] = b[i]; y[i] += a[i, j] * x[j]; y[i] = relu(y[i])
///   after:  y[i] = b[i]; sum[i] = sum(a[i, j] * x[j] for j); y_2[i] = y[i] + sum[i]; y_3[i] = relu(y_2[i])
Steps with_versions(const Flattened& flat, Symbols& symbols, std::map<std::string, std::string>& latest);

}  // namespace warploom::gradient
