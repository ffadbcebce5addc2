#pragma once

#include "analysis/graph/graph.h"
#include "ir/linear.h"

namespace warploom {

// Plain arithmetic on the conditions in a graph. Planning runs for each new shape, so it cannot wait for isl.

/// An inequality on integers as `margin > 0`. Empty for any other condition.
std::optional<Linear> margin_in(const Expr& condition);
Expr negation_of(const Expr& condition);

/// The expression where all of `known` hold: without the conditions that they decide, and with a constant arm of each
/// choice last.
Expr assuming(const Expr& expr, const std::vector<Expr>& known);

/// `term if all of the conditions else otherwise`
struct Masked {
  Expr term;
  std::vector<Expr> conditions;
};
/// Takes off every choice between a term and `otherwise`.
Masked unmasked(const Expr& expr, const Expr& otherwise);

/// Whether the integer is another divided by a positive constant.
inline bool is_quotient(const Expr& expr) {
  return (expr->op == Op::floor_div || expr->op == Op::udiv) && as_integer(expr->args[1]) > 0;
}
/// Whether it is what such a division leaves.
inline bool is_residue(const Expr& expr) {
  return (expr->op == Op::floor_mod || expr->op == Op::umod) && as_integer(expr->args[1]) > 0;
}

enum class Extreme : std::uint8_t { least, greatest };
/// A bound on an integer over the box of `indices`, which reads no memory. Absent if there is no telling.
Expr bound_over(const Expr& expr, const std::vector<Index>& indices, Extreme extreme);

/// What must be tested to keep `subscript` in `0..extent` throughout the box.
std::vector<Expr> tests_to_stay_inside(const Expr& subscript, const Expr& extent, const std::vector<Index>& indices,
                                       const Ranges& ranges);
/// The element, or zero where it lies outside its array. Such a load may be made at any point of the box.
Expr padded_load(const Expr& element, const Buffer& array, const std::vector<Index>& indices, const Ranges& ranges);

bool mentions(const Expr& expr, const std::vector<Index>& indices);
/// Whether evaluating the expression may report an access out of bounds.
bool may_fault(const Expr& expr);

}  // namespace warploom
