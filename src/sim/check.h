#pragma once

#include <span>

#include "ir/evaluate.h"
#include "ir/kernel.h"
#include "runtime/tensor.h"

namespace warploom {

struct CheckOptions {
  bool tf32 = false;                    ///< The call was allowed to lower `f32` products.
  bool precise = false;                 ///< It was forbidden the hardware's approximate functions.
  std::int64_t operations = 8'000'000;  ///< Past so many of the interpreter's stores, a result is only sampled.
};

/// How one written array compares with the interpreter's in `f64`. Each element has a tolerance of its own, and the
/// last three fields are those of the element that uses the largest share of it.
struct Comparison {
  std::string name;
  std::int64_t elements = 0;
  std::int64_t checked = 0;
  double error = 0;  ///< Infinite if a NaN or an infinity is out of place.
  double tolerance = 0;
  std::string worst;  ///< `y[3, 4] is 1.5, not 2`

  bool passed() const { return error <= tolerance; }
};

/// Compares what a call left in each result and `inout` array with what the Loops `kernel` means. `before` and `after`
/// hold a host argument for each parameter. Only the inputs of `before` are read, so it needs copies of the `inout`
/// arrays alone.
std::vector<Comparison> check(const Kernel& kernel, std::span<const Argument> before, std::span<const Argument> after,
                              const Integers& sizes, const CheckOptions& options = {});

/// One line for the user.
std::string describe(const Comparison& comparison);

}  // namespace warploom
