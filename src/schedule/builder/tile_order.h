#pragma once

#include <functional>

#include "ir/expr.h"

namespace warploom {

/// The row and column of tile number `id`, so that blocks that run together share operands in cache: ids walk bands of
/// `band` rows column by column. On a chip that deals consecutive blocks to `groups` dies, each die first gets one
/// contiguous run of that order. `name(stem, value)` may bind a value to a variable, and returns what stands for it.
std::pair<Expr, Expr> tile_at(const Expr& id, const Expr& rows, const Expr& columns, int band, int groups,
                              const std::function<Expr(const char*, const Expr&)>& name);

}  // namespace warploom
