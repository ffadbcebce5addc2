#pragma once

#include "analysis/access.h"
#include "ir/traverse.h"

namespace warploom {

// Small questions about the form of expressions, shared by analysis, scheduling and lowering.

/// About how many instructions the expression takes, not counting plain subscripts.
int cost_of(const Expr& expr);
/// The expression without the casts around it that only widen it.
Expr unwidened(const Expr& expr);
/// The type that holds the expression's value before it is widened. A choice of 0 takes its other arm's.
Type unwidened_type(const Expr& expr);
bool is_narrow(Type type);
bool mentions_any(const Expr& expr, const std::set<std::string>& names);
/// Whether the sets have a name in common.
bool meet(const std::set<std::string>& a, const std::set<std::string>& b);
/// Whether one writes what the other reads or writes, so that their order matters.
bool conflict(const Effects& a, const Effects& b);
/// The coefficient of the variable `name` in an integer expression; absent if it also appears in another way.
std::optional<std::int64_t> slope_along(const Expr& expr, const std::string& name);
/// Gives variables and buffers their new names.
Expr renamed(const Expr& expr, const std::map<std::string, std::string>& names);

/// `first * second * ... / divisor / ...`, perhaps negated.
struct Factors {
  std::vector<Expr> factors;
  std::vector<Expr> divisors;
  bool negated = false;
};
Factors factors_of(const Expr& expr);
/// The terms of a sum; one that is subtracted comes negated.
std::vector<Expr> terms_of(const Expr& expr);
/// Whether two products of integers have the same factors, as `N * K` and `K * N` do.
bool same_product(const Expr& a, const Expr& b);
/// `1` for no factors.
Expr product_of(const std::vector<Expr>& factors, Type type);

}  // namespace warploom
