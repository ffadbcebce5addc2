#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

// What a gradient must keep of the values that steps overwrite.

/// Whether one of the steps may write an element of the array that it or an earlier one has read.
bool writes_after_read(const Steps& steps, const std::string& array, const Symbols& symbols);
/// Whether one may replace an element that holds a value for which `matters` is true.
bool overwrites_value(const Steps& steps, const std::string& array, const std::function<bool(const Expr&)>& matters,
                      const Symbols& symbols);

/// A copy of the part of an array that some steps may write.
struct Snapshot {
  std::string copy;
  Step save;
  Step restore;
};
/// With `loop`, the steps are its body, and the copy has a first axis for its counter.
Snapshot snapshot_of(const std::string& array, const Steps& steps, const Step* loop, Symbols& symbols);

/// The loop in two levels. Its gradient then keeps the state once for each stretch of steps, and computes the states
/// within one stretch again.
Step in_stretches(Step loop, Symbols& symbols);
/// Makes one loop of those again, in which the steps that save a stretch's first state have a guard. The state can then
/// stay in registers throughout. `counter` is the first loop's.
Step without_stretches(Step outer, const Index& counter);

}  // namespace warploom::gradient
