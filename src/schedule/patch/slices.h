#pragma once

#include "schedule/nest/domain.h"

namespace warploom {

/// The part of a global array that one point touches: an element along some axes, and all of each other one.
struct PointSlice {
  Buffer array;
  std::vector<Expr> fixed;        ///< For each axis, its subscript; absent along the whole axes.
  std::vector<std::size_t> axes;  ///< The whole ones, with the one that is contiguous in memory last.

  /// Absent unless `values` decides each extent.
  std::optional<std::int64_t> size(const Integers& values) const;
  /// The array's element at these subscripts of the slice.
  Expr element(const std::vector<Expr>& subscripts) const;
  /// The subscripts in the slice of that element.
  std::vector<Expr> subscripts_of(const Expr& element) const;
};

/// An axis is fixed where every access in the body has one of `indices`, which runs over all of that axis.
PointSlice slice_of(const Block& body, const Buffer& array, const std::vector<Index>& indices, const Ranges& ranges);

/// The axis along which the array's elements are neighbours in memory.
std::optional<std::size_t> unit_axis(const Buffer& buffer);
/// The most elements along that axis that one access can move, from a subscript with that multiple.
int widest_access(const Buffer& buffer, std::int64_t multiple, const Target& target);

}  // namespace warploom
