#pragma once

#include <set>

#include "ir/kernel.h"

namespace warploom::frontend {

/// Zeroes each result and each of `temporaries` just before its first use, unless that use overwrites all of it.
///
///   before: for i in 0..N { y[i] += x[i] }
///   after:  for j in 0..N { y[j] = 0 }; for i in 0..N { y[i] += x[i] }
Kernel zero_unwritten(Kernel kernel, const std::set<std::string>& temporaries);
/// Whether the block evidently writes all of the buffer before it reads any. See `Parameter::complex`.
bool overwrites_all(const Block& block, const Buffer& buffer, bool complex);

}  // namespace warploom::frontend
