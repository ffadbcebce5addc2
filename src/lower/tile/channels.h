#pragma once

#include "common/producer.h"
#include "lower/tile/rings.h"
#include "lower/tile/row_copies.h"

namespace warploom {

/// A ring with barriers for each slot: `full` counts what has arrived in it, `empty` the warps that are done with it.
struct Channel {
  Ring ring;
  std::string full;
  std::string empty;
  std::string landed;  ///< If rows must be shifted, their copies complete here, and the shifters arrive at `full`.
  std::int64_t bulk_bytes = 0;
  std::map<std::string, RowCopy> row_copies;  ///< By tile, for those that the producing threads copy themselves.
};

/// Appends the declarations that the channel needs to `setup`, and what one thread does first to `initialise`.
Channel open_channel(TileLaunch& tiles, const Ring& ring, Block& setup, Block& initialise);

Expr barrier_at(const std::string& barriers, const Expr& slot);
/// Waits for one of a ring's barriers to complete for the current use.
Stmt wait_for(const std::string& barriers, const Ring& ring);
/// The statements that `keep` accepts, with the control and the lets around them.
Block slice(const Block& block, const std::function<bool(const Stmt&)>& keep);

/// Of the producing threads, only the one for which `leads` holds issues bulk copies.
Block producer_of(TileLaunch& tiles, const std::vector<Channel>& channels, const Expr& leads);
Block shifter_of(const TileLaunch& tiles, const std::vector<Channel>& channels);
Producer producer_for(const std::vector<Channel>& channels);

}  // namespace warploom
