#pragma once

#include <cstdint>

namespace warploom::sim {

/// How far a right kernel's value may lie from the one that the reference computes in `f64`.
struct Bound {
  double error = 0;  ///< For a condition, 1 if it may go either way.
  /// Half a unit in the last place of the narrow factors in this value. A sum may round them at another scale, or in
  /// narrow hardware, so it counts only once the value becomes a term.
  double term_rounding = 0;
  double variance = 0;     ///< Of a sum's term roundings, where they are independent. `error` includes it.
  double drift = 0;        ///< Their total, where all go the same way. `error` includes it.
  std::int32_t terms = 0;  ///< How many a sum has so far.
  std::int32_t depth = 0;  ///< The longest chain of stores through which the error came.
};

/// A float is held in `real`, and an integer or a boolean in `integer`. Only `Precision::f64` fills in `bound`.
struct Value {
  double real = 0;
  std::int64_t integer = 0;
  Bound bound;
};

}  // namespace warploom::sim
