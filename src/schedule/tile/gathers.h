#pragma once

#include "schedule/tile/frame.h"

namespace warploom {

// A gather is a load with data in a subscript, as in `k[table[b, j // 16], j % 16, d]`. It is staged from where it
// lies.

inline bool is_gather(const Expr& element) {
  return element && element->op == Op::load && std::ranges::any_of(element->args, has_load);
}

/// Whether the element is of a type for the matrix units, or is an integer that several neighbours share.
bool is_narrow_or_packed(const Expr& element);

/// The gather in `gather if conditions else 0`, with those conditions. Absent for any other expression.
View gather_in(const Expr& expr);
/// If the factor only converts such a gather, makes that the operand's source or its raw load.
void find_gather(Operand& operand);

/// The gathers that the expression is sure to make, each with the conditions that keep it inside its array.
std::vector<Expr> sure_gathers_in(const Expr& expr);

/// A gather's tile. Where a point does not exist, or its data names no element, it is zero and nothing is read.
View gathered_view(const View& source, const Buffer& array, const TileForm& form, const Frame& frame,
                   const Ranges& ranges);

}  // namespace warploom
