#pragma once

#include "ir/stmt.h"

namespace warploom {

// A `while`, or a `for` with a `break`, is a loop whose whole body is under a flag:
//
//   for step in 0..@endless(i, j) { if running[] { ...; running[] = x[] < limit } }
//
// Passes need no rule for it, since the iterations after the last do nothing. Whatever runs the loop leaves at the
// first of those. A `for` ends at the smaller of its own bound and `@endless`.

/// An `i64` larger than any count of iterations. It takes the indices of the enclosing loops, so that no pass makes
/// their iterations run this loop in step.
Expr endless(std::vector<Expr> indices);
constexpr std::int64_t endless_count = std::int64_t{1} << 62U;

bool may_end_early(const For& loop);
/// Whether only its flag can end it.
bool is_endless(const For& loop);
/// The loop's end, with `endless_count` in place of the primitive.
Expr counted_end(const For& loop);
/// In a loop that may end early, the `if` whose failure ends it. Null for any other loop.
const If* exit_test_of(const For& loop);

}  // namespace warploom
