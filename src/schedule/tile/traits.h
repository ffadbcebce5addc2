#pragma once

#include "schedule/tile/frame.h"

namespace warploom {

/// How well one array's tiles can be moved.
struct Traits {
  std::optional<std::size_t> inner;  ///< The group that leads with its contiguous index: a side, or 2 for the depth.
  std::int64_t run_bytes = 0;        ///< Of the widest aligned access.
  bool bulk = false;                 ///< The bulk engine can address it.
  bool in_rows = false;         ///< Its tiles are evenly spaced or gathered rows, each contiguous as far as it exists.
  bool splits_sectors = false;  ///< Its rows are short, and end inside a sector of the cache.
  std::int64_t row_alignment = 128;  ///< Bytes, up to a cache line, that divide the distance between its rows.
  bool straddles = false;            ///< Its rows are long, and aligned to 16 or 32 bytes only.
  std::int64_t page = 0;             ///< Of a gather that the bulk engine takes a page at a time: the rows of a page.
  double bytes = 0;                  ///< That the product reads or writes of it.
  int operations = 0;  ///< For each element of a computed operand, whose other traits are those of its raw load.
  /// Of a result whose rows are a few elements long, and continue along the other side: lanes then share sectors.
  bool interleaves = false;
  std::size_t windows = 0;     ///< A hash of the subscripts that a repacked operand's windows are read at, or 0.
  double packed_elements = 0;  ///< Of an operand with windows, without padding; 0 until `measure_rows`.
  bool packs_for_bulk = true;  ///< The bulk engine can read it once it is repacked.
};
constexpr std::size_t depth_group = 2;

struct FormTraits {
  std::vector<Traits> operands;
  std::vector<Traits> results;
  int epilogue_operations = 0;
  std::array<int, 3> epilogue_bytes = {};  ///< Read for each row, each column and each element.
};

FormTraits traits_of(const TileForm& form, const std::array<Boxes, 2>& side_boxes, const Boxes& depth_boxes,
                     const Facts& facts);

/// Only which side each array is contiguous along, if any. A tile's boxes should respect that.
FormTraits orders_of(const TileForm& form, const Facts& facts);

/// Fills in `row_alignment`, `straddles` and `packed_elements`, which only this call's strides can tell.
void measure_rows(FormTraits& traits, const TileForm& form, const Facts& facts, const Integers& values);

/// Adds the loads that the expression is sure to make, and whose subscripts are no data.
void add_sure_loads(const Expr& expr, const TileForm& form, std::vector<Expr>& loads);
/// Those of the epilogue that move with the tile.
std::vector<Expr> epilogue_loads(const TileForm& form);

}  // namespace warploom
