#pragma once

#include "lower/tile/passes.h"

namespace warploom {

/// An atom cannot tell in which order its rows, its columns or its terms come, if all that share them agree. Where
/// lanes load an operand's elements themselves, an order that makes each lane's neighbours lets it read them at once.
struct FreeOrders {
  bool rows = false;
  bool columns = false;
  bool terms = false;
};
/// The orders that are worth changing, and that nothing else in the launch relies on.
FreeOrders free_orders_of(const TileLaunch& tiles, const Mma& mma);

}  // namespace warploom
