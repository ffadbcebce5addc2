#pragma once

#include "common/views.h"
#include "ir/traverse.h"
#include "schedule/tile/form.h"

namespace warploom {

/// How a tile's side is made up of a group's indices: an extent for each, innermost first.
using Boxes = std::vector<std::int64_t>;

/// The boxes of `extent` elements in all that waste the least, and keep at least `run` along the innermost index.
Boxes boxes_for(const Group& group, std::int64_t extent, std::int64_t run);
std::int64_t tile_count(const Group& group, const Boxes& boxes);
/// About how many tiles those become, if their rows are cut into ranges that have tiles of their own.
std::int64_t tiles_in_rounds(std::int64_t tiles, std::int64_t rows, std::int64_t rounds);
/// Whether each box divides its index's `multiple`.
bool divides_windows(const Group& group, const Boxes& boxes);

/// Where a tile lies along one index.
struct TilePlace {
  Expr origin;
  Expr within;
  std::int64_t box = 1;
};

/// Where a tile lies in a product.
struct Frame {
  std::map<std::string, TilePlace> places;
  Substitution indices;               ///< Each index, as an `i32` origin plus a digit of a tile axis.
  std::map<std::string, Expr> clips;  ///< For each index that a tile may overrun: that it does not.
};

/// Adds a group whose tile starts at `origins` and is run over by `axis`. With `may_overrun`, a whole tile may lie
/// past the outermost index's end. Pooled indices take no origin.
void place_group(Frame& frame, const Group& group, const Boxes& boxes, const std::vector<Expr>& origins,
                 const Expr& axis, bool may_overrun = false);

/// Parts of an expression, each with the tile's element that stands for it.
using Held = std::vector<std::pair<Expr, Expr>>;
/// An expression of the product's indices, as one of the tile's axes.
Expr over_tiles(const Expr& expr, const Frame& frame, const Ranges& ranges, const Held& held);
/// Whether such an expression still reads memory that exists only for the product's own points.
bool reads_at_each_point(const Expr& value, const Facts& facts);
/// Likewise for an access or its condition, with `i32` subscripts.
Expr in_frame(const Expr& expr, const Frame& frame, const Ranges& ranges);
/// That no index of the groups overruns; absent if none can.
Expr clip_of(const std::vector<const Group*>& groups, const Frame& frame);
/// That a point of the tile is stored; absent if all are.
Expr clip_of_results(const TileForm& form, const Frame& frame, const Ranges& ranges);
/// An access that no shared tile stages, clipped to the product's points.
View point_view(const Expr& element, const TileForm& form, const Frame& frame, const Ranges& ranges);
/// An operand's tile. Terms past the depth are zero. Rows past the end feed only results that are dropped, so they
/// are just kept inside the array.
View operand_view(const View& source, const Buffer& array, const TileForm& form, const Frame& frame,
                  const Ranges& ranges);

}  // namespace warploom
