#pragma once

#include "ir/traverse.h"

namespace warploom {

/// An array's copy in workspace, with one axis moved to the end. Several launches can share it, where each would else
/// repack the array for itself.
struct Reordered {
  Buffer array;
  Buffer copy;
  std::size_t axis = 0;
};

/// Absent unless the access is contiguous along one of the `awkward` indices, and has another axis for `wanted`.
std::optional<Reordered> reordered_for(const Expr& element, const Buffer& array, const std::set<std::string>& awkward,
                                       const std::string& wanted, Names& names);
/// Has the block use the copy in place of the array.
Block through_copy(const Block& block, const Reordered& reordered);
/// A nest that fills the copy from the array, or with `back` the array from the copy.
Stmt transfer(const Reordered& reordered, bool back, Names& names, const SourceSpan& span);

}  // namespace warploom
