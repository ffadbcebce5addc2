#pragma once

#include "ir/traverse.h"

namespace warploom {

/// How the threads of one launch are numbered.
struct Geometry {
  const Launch& launch;
  int lanes = 1;

  int threads() const { return launch.block[0] * launch.block[1] * launch.block[2]; }
  /// This thread's place along a level. Warps and lanes part `block.x`.
  Expr id(Level level) const;
  Expr count(Level level) const;
  /// This thread's number in its block.
  Expr thread() const;
};

/// A register buffer of partial results, and what combines them.
struct Partial {
  Buffer buffer;
  Op op = Op::add;
};

/// Leaves every thread with the combination of `partials` over `level`: by shuffles across lanes, and through shared
/// memory across anything wider, `grid.x` standing for the blocks of a cluster. `per_lane` says that the lanes of a
/// warp hold different results; `repeated`, that these statements may run again.
Block combine_across(Level level, const std::vector<Partial>& partials, const Geometry& geometry, bool per_lane,
                     bool repeated, Names& names);

Block lower_arrival(const Arrival& arrival, const Geometry& geometry, Names& names);

}  // namespace warploom
