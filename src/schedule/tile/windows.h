#pragma once

#include "schedule/tile/form.h"

namespace warploom {

/// Indices of an operand's side and of the depth that share a subscript, as a convolution's position and tap do in
/// `x[2 * p + r - 1]`.
struct Window {
  struct Member {
    FormIndex index;
    std::int64_t step = 1;  ///< A joined index has step 1, and the others count its pitch for each element.
    bool is_depth = false;
  };
  std::vector<Member> members;
  Expr subscript;

  [[nodiscard]] const Member* find(const std::string& index) const;
  /// From the least value of the members' sum to the greatest, in this call.
  [[nodiscard]] double span() const;
  /// How many values the members take together. If these exceed the span, a copy with an axis for each would unfold
  /// the array.
  [[nodiscard]] double points() const;
};

/// No index is in two of them.
std::vector<Window> windows_of(const TileForm& form, const Operand& operand);

/// Orders and joins the indices of a form that has windows, so that each tile is a box of its array, or of a copy that
/// is only reordered:
/// - An index that is in no window leads, such as the channel.
/// - A short one is padded and joined with a tap, since neighbouring taps then lie side by side in the copy.
/// - If the sum runs over the positions, as in a weight gradient, a step is a box of them.
/// Returns false if tiles cannot run the form.
bool arrange_windows(TileForm& form, const Facts& facts);

}  // namespace warploom
