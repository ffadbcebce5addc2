#pragma once

#include "schedule/tile/form.h"

namespace warploom {

/// An operand as a repack writes it to workspace. That has an axis for each index of the operand, but only one for
/// the indices of a window, so that no element is written twice.
struct Packing {
  Group loops;  ///< Of the repack, innermost first, like the next four.
  std::vector<Expr> shape;
  std::vector<Expr> strides;  ///< Empty if it is dense.
  std::vector<Expr> written;  ///< Subscripts, in terms of the loops.
  std::vector<Expr> read;     ///< Subscripts, in terms of the form's indices.
  Expr value;                 ///< In terms of the loops.
  Expr where;                 ///< The clip that is left for the reader; absent if none is.
  bool suits_bulk = true;     ///< The bulk engine can read its tiles, if their boxes divide the depth's windows.
};

/// Rows are contiguous along the first index of the depth, or of the operand's side, and padded to a multiple of
/// `line`.
Packing packing_of(const TileForm& form, const Operand& operand, bool depth_inner, std::int64_t line,
                   const Facts& facts);

/// The dimensions of that workspace, or more.
std::size_t packed_rank(const TileForm& form, const Operand& operand);

}  // namespace warploom
