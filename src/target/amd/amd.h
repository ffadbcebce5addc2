#pragma once

#include "target/target.h"

namespace warploom {

/// gfx90a, gfx942 and gfx950 (CDNA), then the Radeons from gfx1100 to gfx1201 (RDNA).
std::vector<Target> amd_chips();

// In each of these, `rate` is multiply-adds a cycle on one multiprocessor, for `type`.

/// `size` is 16 or 32, and each lane holds `per_lane` neighbouring terms of each operand.
Atom mfma_atom(Type type, int size, int per_lane, double rate);
Atom rdna3_wmma_atom(Type type, double rate);
Atom rdna4_wmma_atom(Type type, double rate);

}  // namespace warploom
