#pragma once

#include "target/target.h"

namespace warploom {

/// From `sm_75` to `sm_120`, oldest first.
std::vector<Target> nvidia_chips();

/// Every width and type. `rate` is multiply-adds a cycle on one multiprocessor, for 16-bit operands.
std::vector<Atom> wgmma_atoms(double rate);
/// The instruction of `m` rows, 8 columns and `k` terms. Here `rate` is for `type`.
Atom mma_sync_atom(Type type, int m, int k, double rate);

}  // namespace warploom
