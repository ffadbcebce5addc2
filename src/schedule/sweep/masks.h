#pragma once

#include "schedule/tile/launch_builder.h"

namespace warploom {

/// The indices that a tile covers, each with its first and last value there.
using Extremes = std::map<std::string, std::pair<Expr, Expr>>;

/// Whether the condition is an inequality that is linear in the tile's indices, and safe to evaluate anywhere.
bool is_linear_bound(const Expr& condition, const Extremes& tile, const TileForm& form, const Facts& facts);
/// That such an inequality holds at every point of the tile.
Expr holds_throughout(const Expr& condition, const Extremes& tile, const Facts& facts);
/// The `begin..end` of `column` outside which the condition fails for all of `rows`.
std::pair<Expr, Expr> columns_where(const Expr& condition, const Extremes& rows, const TileForm& form,
                                    const Facts& facts);

}  // namespace warploom
