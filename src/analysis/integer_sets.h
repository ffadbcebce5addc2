#pragma once

#include <set>

#include "ir/expr.h"

namespace warploom {

// Questions about conditions on integers, answered by isl. Affine `i64` arithmetic is understood, with `min`, `max`,
// selects and division by constants. Any other term is an unknown, equal only to itself.

enum class Verdict : std::uint8_t {
  never,
  possible,
  too_hard,  ///< isl ran out of its budget.
};

/// Whether any values of the variables meet all the conditions.
Verdict may_hold(const std::vector<Expr>& conditions);

/// Whether `goal` is proven to hold wherever all the conditions do.
bool implies(std::vector<Expr> conditions, const Expr& goal);

/// The condition on `parameters`, given `context`, under which no values of the other variables meet all the
/// `conditions`. Absent if that depends on an unknown term, or is too hard.
Expr condition_for_never(const std::vector<Expr>& conditions, const std::vector<Expr>& context,
                         const std::set<std::string>& parameters);

}  // namespace warploom
