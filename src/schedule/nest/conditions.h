#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

// An access behind a condition can be wide once the condition is decided for a whole chunk. That is possible if it
// stays the same along the chunk's index, as the range check of a gathered row does, or holds for an interval of the
// index, as that of a `pad` or a concatenation does.

/// So many times over, a body is copied for the cases of its conditions.
constexpr int most_case_splits = 2;

/// The conditions of the body to decide next: all that only leave something out, and so usually hold, or else one that
/// chooses between two accesses.
std::vector<Expr> conditions_to_decide(const Block& body, const std::string& index, const Facts& facts);
Block assuming(const Block& body, const std::vector<Expr>& conditions, bool hold);
/// The body of a chunk for which every condition that can be decided holds.
Block usual_case(Block body, const std::string& index, const Facts& facts);

/// Conditions on data, the same for every `index`, without which no access of `body` could be wide: the check of
/// `row[k]` in `z[row[k], index]`.
std::vector<Expr> guards_of_rows(const Block& body, const std::string& index, const Facts& facts);

/// The opposite of a condition to decide, if that is of the same kind; else absent.
Expr opposite_of(const Expr& condition, const std::string& index);
/// Whether such a condition holds for `count` values of `index` from `first`.
Expr holds_throughout(const Expr& condition, const std::string& index, const Expr& first, int count);

}  // namespace warploom
