#pragma once

#include "ir/stmt.h"

namespace warploom {

/// Throws an `Error` if a barrier or a warp operation provably sits under a condition that differs between the threads
/// that must reach it together. The launch must be otherwise verified.
void verify_convergence(const Launch& launch);

}  // namespace warploom
