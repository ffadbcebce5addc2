#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// Whether the block declares a temporary that is too large for registers, or whose size is not a constant.
bool has_large_temporary(const Block& block);

/// Who has a copy of a temporary: one of `count` owners, who run at the same time.
struct Owner {
  Expr id;
  Expr count;
  bool interleaved = false;  ///< Neighbouring owners' elements are neighbours in memory.
};

/// Gives each owner a slice of workspace for each temporary that `chosen` accepts, and adds the workspace to `host`.
///
///   before: for i in 0..N { decl t: f32[i + 1]; t[k] = ... }
///   after:  for i in 0..N { t[id, k] = ... }        with `decl t: f32[count, N] global` on the host
Block move_to_workspace(const Block& block, const std::function<bool(const Buffer&)>& chosen, const Owner& owner,
                        const Ranges& ranges, Names& names, Block& host);

/// Gives every temporary a shape that no index of the block's loops appears in.
Block with_bounded_temporaries(const Block& block, const Ranges& ranges);

}  // namespace warploom
