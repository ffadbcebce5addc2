#pragma once

#include <span>

#include "ir/stmt.h"
#include "sim/value.h"

namespace warploom::sim {

// A running error analysis: the `Bound` of each operation's result, from those of its operands.

/// What a call may do beyond rounding each operation to its type.
struct Liberties {
  bool tf32 = false;         ///< Round the factors of `f32` products to `tf32`.
  bool approximate = false;  ///< Use the hardware's approximate functions.
};

/// Of the operator `expr`, which gave `result`. An operand that was not evaluated is exact, and a `select` whose
/// condition may go either way needs both arms.
Bound bound_of(const Expr& expr, std::span<const Value> operands, const Value& result, Liberties liberties);

/// Of what `store` leaves in memory, which is `result`. `before` is read only if the store combines.
Bound bound_of(const Store& store, const Value& before, const Value& term, const Value& result, Liberties liberties);

}  // namespace warploom::sim
