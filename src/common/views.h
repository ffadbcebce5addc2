#pragma once

#include <set>

#include "ir/simplify.h"

namespace warploom {

constexpr std::int64_t bulk_alignment = 16;
constexpr std::size_t bulk_rank = 5;
constexpr std::int64_t bulk_largest_step = 8;

/// What is known inside one launch.
struct TileScope {
  std::map<std::string, std::int64_t> axes;  ///< Their extents.
  Ranges ranges;
  std::set<std::string> locals;  ///< The variables, axes and buffers that the host does not know.
};

void add_axis(TileScope& scope, const Axis& axis);
/// Learns the names and ranges of the block's lets and loops.
void add_locals(TileScope& scope, const Block& block);

/// The one axis that an expression mentions, or an empty string if it mentions none or several.
std::string axis_in(const Expr& expr, const TileScope& scope);

/// Whether each `width` elements along `axis`, from a multiple of `width`, are one aligned run of global memory.
bool is_aligned_run(const Expr& element, const Buffer& buffer, const std::string& axis, std::int64_t width,
                    const TileScope& scope);

/// A clip, as it applies to such a run. Both parts are evaluated at the run's first element.
struct RunClip {
  Expr whole;  ///< Holds for all of the run or for none of it.
  Expr count;  ///< If present, only so many elements are valid. It may be negative or exceed the run.
};
/// Empty if the valid elements are not always a prefix of the run.
std::optional<RunClip> clip_of_run(const Expr& where, const std::string& axis, std::int64_t width,
                                   const TileScope& scope);

/// The same for all of the axis. Empty unless that is contiguous in memory, wherever it starts.
std::optional<RunClip> clip_of_row(const View& view, const Buffer& buffer, const std::string& axis,
                                   const TileScope& scope);
/// Whether each step along any axis moves the element by a fixed distance.
bool is_grid(const Expr& element, const TileScope& scope);

/// A condition without axes under which the clip holds for the whole tile; absent if there is no simple one.
Expr holds_everywhere(const Expr& where, const TileScope& scope);

/// One dimension of a view as the bulk engine sees it. Its subscript is `origin + step * (axis / divisor % size)`,
/// and is valid in `0..extent`.
struct BulkDimension {
  Expr origin;
  Expr extent;
  Expr stride;
  std::string axis;  ///< Empty if the whole tile has one subscript here.
  std::int64_t divisor = 1;
  std::int64_t size = 1;
  std::int64_t step = 1;
  /// If present, this is no dimension of the map: each value of its digit is a box of its own, which lies `step`
  /// further along that dimension, or `origin` further if there is one. Such entries come last.
  std::optional<std::size_t> shifts;
  bool is_looked_up = false;  ///< The origin is data that changes with the digit, so each value of that is a box.
};
/// The dimension with stride 1 comes first. Empty if the bulk engine cannot address the view.
std::optional<std::vector<BulkDimension>> bulk_dimensions(const View& view, const Buffer& buffer,
                                                          const TileScope& scope);

/// How many elements lie from this one to the first that the bulk engine can start at.
Expr before_aligned(const Expr& element);
/// The columns and rows of a matrix that is not aligned, if the view's rows all start alike, and its columns count from
/// a variable that may be `before_aligned` of them. The columns' origin includes that variable.
std::optional<std::vector<BulkDimension>> bulk_class_dimensions(const View& view, const Buffer& buffer,
                                                                const TileScope& scope);

/// As `bulk_dimensions`, for a store. The engine writes whole 16-byte units, so a row that ends inside one would be
/// overrun.
std::optional<std::vector<BulkDimension>> bulk_store_dimensions(const View& view, const Buffer& buffer,
                                                                const TileScope& scope);

}  // namespace warploom
