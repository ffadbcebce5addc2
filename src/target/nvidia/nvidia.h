#pragma once

#include "target/target.h"

namespace warploom {

Target ampere();
Target hopper();

/// The atoms of one strategy. `rate` is multiply-adds a cycle on one multiprocessor, for 16-bit operands.
std::vector<Atom> wgmma_atoms(double rate);
std::vector<Atom> mma_sync_atoms(double rate, bool hopper_shapes);

}  // namespace warploom
