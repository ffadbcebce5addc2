#pragma once

#include "schedule/plan/tiling.h"

namespace warploom {

// Conditions on indices say which tiles can be skipped, and which need no mask.

/// Whether the condition reads no value, and no memory that varies within a tile.
bool is_on_indices(const Expr& condition, const Tiling& tiling);

/// The axis of an integer that is data, and varies along one tiled dimension alone; `no_axis` for any other.
std::size_t axis_of_data(const Expr& term, const Tiling& tiling);
/// Whether the condition is on indices, or compares sums of indices and such data. A tile's extremes then stand in for
/// the data.
bool bounds_tiles(const Expr& condition, const Tiling& tiling);
bool all_bound_tiles(const Expr& conjunction, const Tiling& tiling);
/// Such data in the conjunction's parts.
std::vector<Expr> tile_data_in(const Expr& conjunction, const Tiling& tiling);

/// Whether the condition is on memory, and only reading all of it tells where it holds, as for `keep[i // 64, j //
/// 64]`.
bool is_stored_mask(const Expr& condition, const Tiling& tiling);
/// The length of the aligned blocks along the dimension in which the condition cannot change; 0 if it never does.
std::int64_t block_along(const Expr& condition, const std::string& dim);

/// Conditions that bound tiles, or stored masks too.
enum class Masks : std::uint8_t { bounds, any };
/// A condition that fails only where the task's terms change nothing.
Expr support_of(const Tiling& tiling, std::size_t task, Masks masks = Masks::bounds);
/// A condition on indices that fails only where no output reads a value.
Expr demand_of(const Tiling& tiling);

/// Each dimension that is placed, with its first and last value in the tile, and likewise the least and the greatest
/// value of some data.
using Extremes = std::map<std::string, std::pair<Expr, Expr>>;
std::string key_among_extremes(const Expr& data);
/// Clamps an integer far beyond any index, yet far from overflow.
Expr within_horizon(const Expr& value);

/// Whether the condition is an inequality, or an equality of data, that is linear in the tile's dimensions.
bool is_linear_bound(const Expr& condition, const Extremes& tile, const Tiling& tiling, const Ranges& ranges);
/// That such an inequality holds at every point of the tile.
Expr holds_throughout(const Expr& condition, const Extremes& tile, const Ranges& ranges);
/// A condition that fails only if this one does at every point of the tile.
Expr may_hold_somewhere(const Expr& conjunction, const Extremes& tile, const Tiling& tiling, const Ranges& ranges);
/// The `begin..end` of `dim` outside which the condition fails throughout the tile.
std::pair<Expr, Expr> range_where(const Expr& condition, const FormIndex& dim, Extremes tile, const Tiling& tiling,
                                  const Ranges& ranges);

/// About what share of all points meets the condition.
double share_where(const Expr& condition, const Tiling& tiling, Integers values);

}  // namespace warploom
