#pragma once

#include "ir/evaluate.h"
#include "ir/kernel.h"
#include "target/target.h"

namespace warploom {

/// Makes a sum dense whose terms count only where an index of the result and one of the sum agree modulo a constant,
/// as in a transposed convolution. Residues with equally many terms share a nest. `stated` comes from `state_facts`.
///
///   before: for i in 0..2 * N { for r in 0..4 { acc += (x[(i - r) // 2] if (i - r) % 2 == 0 else 0) * w[r] } ... }
///   after:  for i in 0..N { for a in 0..2 { for r in 0..2 { acc += x[i - r] * w[2 * r + a] } ... } }
Kernel split_residues(Kernel stated, const Target& target, const Integers& values);

}  // namespace warploom
