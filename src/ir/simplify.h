#pragma once

#include <limits>
#include <map>

#include "ir/stmt.h"

namespace warploom {

/// What is known of an integer: `low <= value <= high`, and `value % multiple == 0`.
struct Range {
  static constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();
  std::int64_t low = -unbounded;
  std::int64_t high = unbounded;
  std::int64_t multiple = 1;  ///< 0 for the value 0 itself, which everything divides.
};

/// By variable name. A variable that is missing may hold any value of its type.
using Ranges = std::map<std::string, Range>;

Range range_of(const Expr& expr, const Ranges& ranges);
/// Of a loop's index, inside its body.
Range range_of(const For& loop, const Ranges& ranges);
/// Narrows `ranges` by each conjunct that bounds a variable by a constant or says `variable % constant == 0`.
void assume(const Expr& condition, Ranges& ranges);

/// Puts integer arithmetic in a normal form, and removes the divisions and conditions that `ranges` decide.
/// Float arithmetic is left as it is.
Expr simplify(const Expr& expr, const Ranges& ranges = {});
/// Also learns from loops, lets and checks, and removes dead branches, empty and one-trip loops and unused lets.
Block simplify(const Block& block, Ranges ranges = {});

/// Of the launch's axes, its threads' and blocks' indices, and the names that it mentions. A long program has many
/// more.
Ranges ranges_inside(const Launch& launch, const Ranges& outside);

}  // namespace warploom
