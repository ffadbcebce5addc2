#pragma once

#include <vector>

#include "ir/expr.h"

namespace warploom {

/// Conditions that can hold exactly when these can, with fewer variables. A variable goes if it only stands between
/// bounds, as the index of a loop that has no bearing on the question does.
///
///   before: 0 <= i, i < N, 0 <= j, j <= i, k == N
///   after:  0 < N, k == N
std::vector<Expr> with_bounded_variables_eliminated(const std::vector<Expr>& conditions);

}  // namespace warploom
