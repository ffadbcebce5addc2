#pragma once

#include "schedule/tile/tile_schedule.h"
#include "schedule/tile/traits.h"

// Rows of odd length start anywhere, but every eighth starts at the same place in 16 bytes. The bulk engine can address
// one such class of rows, from their first aligned element on. So a tile takes its rows from one class, and its terms
// start at that element. The other operand is contiguous along its side, where a tile may start at any term.

namespace warploom {

std::size_t operand_in(const TileForm& form, const RowClasses& classes);
/// For the largest misaligned operand that can be read so, if there is one.
std::optional<RowClasses> row_classes_for(const TileForm& form, const FormTraits& traits, const Facts& facts);
/// The traits of tiles whose rows come from one class.
FormTraits in_classes(FormTraits traits, const TileForm& form, const RowClasses& classes);

}  // namespace warploom
