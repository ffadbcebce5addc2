#pragma once

#include "lower/tile/passes.h"

namespace warploom {

/// Hands the copies that add to global memory to one thread of a warp of their own, with the waits for other blocks
/// that order them, so that the teams never wait for either. Returns that thread's work, which is empty if there are no
/// such copies. Appends declarations to `setup`, and what one thread does first to `initialise`.
Block split_sender(TileLaunch& tiles, Block& setup, Block& initialise);

/// A ticket at the launch's outermost level is one for the whole block. Moves it to what is returned, which the whole
/// block does first.
Block share_ticket(TileLaunch& tiles);

}  // namespace warploom
