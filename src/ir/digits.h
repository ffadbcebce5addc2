#pragma once

#include "ir/simplify.h"

namespace warploom {

using Digits = std::vector<Digit>;

/// Who holds an element of a register tile, and where.
struct Holder {
  Expr warp = 0;
  Expr lane = 0;
  Expr slot = 0;
  std::array<Expr, 2> opaque = {0, 0};  ///< The slot's coordinates within a library's fragment.
};

std::int64_t extent_of(const Digits& digits);
Digits without_units(Digits digits);
/// The length of each thread's register array.
std::int64_t slots_of(const Layout& layout);
/// The slots of one library fragment, or 1 if the layout is known.
std::int64_t opaque_slots(const Layout& layout);
/// The bytes of a shared tile that one group of warps has to itself, and those of the whole tile.
std::int64_t bytes_per_group(const Layout& layout);
std::int64_t bytes_of(const Layout& layout);

std::vector<Expr> coordinates_of(const Layout& layout, const Holder& holder);
/// The slot of the element at `coordinates`, in whichever thread holds it.
Expr slot_at(const Layout& layout, const std::vector<Expr>& coordinates);
/// The element's offset in a shared tile, in bytes, before the swizzle.
Expr byte_at(const Layout& layout, const std::vector<Expr>& coordinates);
/// Applies the swizzle to an offset in units of `unit` bytes. What it cannot affect stays a plain sum.
Expr swizzled(const Expr& offset, const Swizzle& swizzle, int unit, const Ranges& ranges);

/// The digits of the first `extent` elements. Empty if they are no mixed-radix number of their own.
std::optional<Digits> leading_part(const Digits& digits, std::int64_t extent);
/// Renumbers the slots densely, in the order that they had, and joins neighbouring digits that count as one.
Layout compacted(Layout layout);
/// How many neighbouring elements along `dimension` lie in neighbouring slots.
std::int64_t slot_run(const Layout& layout, std::size_t dimension);
/// The dimension whose elements are neighbours in shared memory.
std::size_t contiguous_dimension(const Layout& layout);
/// The warps that share one part of a shared tile, or 0 if all of them share all of it.
std::int64_t sharing_warps(const Layout& layout);
/// Whether two register layouts of one shape keep every element in the same threads.
bool same_threads(const Digits& a, const Digits& b);

}  // namespace warploom
