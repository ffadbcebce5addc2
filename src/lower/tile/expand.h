#pragma once

#include "lower/tile/transfer.h"

namespace warploom {

/// This thread, at one slot of a spread.
Holder holder_at(const TileLaunch& tiles, const Spread& spread, const Expr& slot);
/// `expr` for the element in that slot: axes become its coordinates, and tiles become flat arrays.
Expr at_slot(const TileLaunch& tiles, const Expr& expr, const Spread& spread, const Expr& slot);
/// A shared tile's element, whose subscripts hold no axis any more, as an element of the flat array.
Expr in_shared(const TileLaunch& tiles, const Expr& element, bool swizzle = true);

Block expand_copy(TileLaunch& tiles, const Copy& copy);
/// Stores a shared tile in aligned vectors though its rows start anywhere. Empty unless the copy is such a store.
Block store_realigned(TileLaunch& tiles, const Copy& copy, const Spread& spread);
Block expand_bulk_copy(TileLaunch& tiles, const Copy& copy);
Block expand_map(TileLaunch& tiles, const Map& map);
/// Makes 16-bit floats two at a time. Empty unless the map ends in a conversion to those.
Block expand_in_pairs(TileLaunch& tiles, const Map& map, const Spread& spread);
/// Combines the element over the warps that a digit tells apart.
Block across_warps(TileLaunch& tiles, const Expr& element, Op op, const Digit& warps, const Spread& kept);
/// Finds the totals that nothing reads until all their terms are in, and marks that place. Till then each lane keeps a
/// total of its own terms, so a loop's steps need no shuffles.
void defer_shuffles(TileLaunch& tiles);
constexpr const char* lanes_marker = "combine lanes";
/// Where each step of a product reads its scales, the four lanes that hold a row each read those of one later step, and
/// pass them round. That takes a quarter of the cache accesses, and none that a step must wait for.
void load_runs_by_lanes(TileLaunch& tiles);
Block expand_mma(TileLaunch& tiles, const Mma& mma);
/// Loads an operand whose layout a library keeps to itself.
Block load_fragments(TileLaunch& tiles, const Copy& copy);
/// Stores an accumulator whose layout a library keeps to itself: whole fragments where they are inside and aligned,
/// else by `elements`, which stores the slots from its argument on, a fragment's worth.
Block store_fragments(TileLaunch& tiles, const Copy& copy, const std::function<Block(const Expr&)>& elements);

}  // namespace warploom
