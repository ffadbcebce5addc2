#pragma once

#include "common/loops.h"
#include "common/problem.h"

namespace warploom {

struct Unrolled {
  Block nest;
  std::vector<std::string> indices;  ///< Of the loops that are gone.
};

/// Writes out each short reduction over a window that slides with the loops around it. What is left is a stencil, whose
/// accesses can be staged or wide.
///
///   before: for i in 0..N { ...; for k in 0..2 { s += x[i + k] * w[k] }; ... }
///   after:  for i in 0..N { ...; s += x[i] * w[0]; s += x[i + 1] * w[1]; ... }
Unrolled with_windows_unrolled(const Block& nest, const Facts& facts);

}  // namespace warploom
