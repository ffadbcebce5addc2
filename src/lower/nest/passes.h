#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace warploom {

/// Turns bound loops into the share of one thread, and `Arrival`s into a count and a branch.
///
///   before: for i in 0..N @block.x { ... }
///   after:  for i in thread_x..N step 256 { ... }
///
/// A bound loop that is a reduction ends by combining, over its level, the register buffers that it updates and that
/// are declared outside it: each thread starts with a partial result and ends with the whole.
Kernel lower_levels(const Kernel& kernel, const Target& target);

/// Gives each shared buffer an offset, after those that have one, and each launch its `shared_bytes`.
Kernel allocate_shared(const Kernel& kernel, const Target& target);

/// Leaves each access one subscript, its offset in elements, and each temporary one axis. On a GPU, index arithmetic
/// then narrows to `i32` wherever the kernel's checks prove that it fits.
Kernel flatten_accesses(const Kernel& kernel, const Target& target);

/// Fuses each product that scheduling has marked with the sum that takes it.
///
///   before: s += fma(a, b, -0.0)
///   after:  s = fma(a, b, s)
Kernel fuse_marked_products(Kernel kernel);

/// Parts each random number's counter into what an unrolled loop adds and the rest, so that the vendor's compiler sees
/// which iterations take words of one Philox block.
///
///   before: for v in 0..8 unrolled { let i = first + v; ... philox(seed, i) }
///   after:  for v in 0..8 unrolled { ... @philox_near<1>(seed, first, v) }
Kernel share_random_rounds(Kernel kernel);

/// Replaces each `if true` and each loop of one trip by its body, renaming what would clash.
Kernel merge_scopes(const Kernel& kernel);

/// Drops the suffixes that passes gave to names, where no clash comes of it, and lets that repeat a thread's index.
Kernel tidy_names(const Kernel& kernel);

}  // namespace warploom
