#pragma once

#include "schedule/tile/frame.h"

namespace warploom {

// A gather is a load with data in a subscript, as in `k[table[b, j // 16], j % 16, d]`. It is staged from where it
// lies.

inline bool is_gather(const Expr& element) {
  return element && element->op == Op::load && std::ranges::any_of(element->args, has_load);
}

/// The gather in `gather if conditions else 0`, with those conditions. Absent for any other expression.
View gather_in(const Expr& expr);
/// If the factor only converts such a gather, makes that the operand's source or its raw load.
void find_gather(Operand& operand);

/// A gather's tile. Where a point does not exist, or its data names no element, it is zero and nothing is read.
View gathered_view(const View& source, const Buffer& array, const TileForm& form, const Frame& frame,
                   const Ranges& ranges);

}  // namespace warploom
