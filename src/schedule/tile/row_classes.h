#pragma once

#include "schedule/tile/builder.h"
#include "schedule/tile/traits.h"

// Rows of odd length start anywhere, but every eighth starts at the same place in 16 bytes. The bulk engine can address
// one such class of rows, from their first aligned element on. So a tile takes its rows from one class, and its terms
// start at that element. The other operand is contiguous along its side, where a tile may start at any term.

namespace warploom {

/// For the largest misaligned operand that can be read so, if there is one.
std::optional<RowClasses> row_classes_for(const TileForm& form, const FormTraits& traits, const Facts& facts);
/// The traits of tiles whose rows come from one class.
FormTraits in_classes(FormTraits traits, const TileForm& form, const RowClasses& classes);

/// Appends to `block` what finds how many terms come before the first aligned element of the tile's rows.
Expr count_head(TileBuilder& builder, Block& block, const std::vector<View>& sources);
/// Adds those terms to the accumulators, one by one, in the block that has the tile's first step.
Block add_head(TileBuilder& builder, const std::vector<View>& sources, const Expr& head, const Share& share);

}  // namespace warploom
