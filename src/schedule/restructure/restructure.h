#pragma once

#include "common/problem.h"

namespace warploom {

/// Rewrites long loops that must run in order into nests that compute the same in parallel, and gives each scan and
/// each sort a nest of its own. `stated` has its facts stated, and so has the result.
Kernel restructure(Kernel stated, const Target& target, const Integers& values, const Settings& settings);

}  // namespace warploom
