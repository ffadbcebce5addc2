#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// An access to a global buffer that every iteration of a loop body makes, and that may move to its start (a load) or
/// to its end (a store).
struct Stream {
  Expr element;
  bool stored = false;
};

/// Has innermost loops make the loads that a condition might skip, where those are plainly in bounds, so that they can
/// be wide.
///
///   before: for c in 0..C { y[r, c] = x[r, c] if c <= r else 0 }
///   after:  for c in 0..C { let x_read = x[r, c]; y[r, c] = x_read if c <= r else 0 }
Block with_loads_unconditional(const Block& nest, const Facts& facts);

/// Whether the expression has one value all through a body with these definitions and effects.
bool is_steady(const Expr& expr, const std::set<std::string>& locals, const Effects& effects, const Facts& facts);
/// Whether the node is a function with a branch inside, which the vendor's compiler computes each time it is written.
bool may_branch(const Expr& node);
/// Visits the parts that are evaluated whatever the conditions in `expr` say.
void visit_certain(const Expr& expr, const std::function<void(const Expr&)>& visitor);

/// The buffers that may change between the block's loops: those written before the last loop for which `is_shared`
/// holds.
std::set<std::string> written_before_last(const Block& block, const std::function<bool(const For&)>& is_shared);

/// Spells out `y[i] += x` as a load and a store, for global buffers.
Block without_global_updates(const Block& body, const Facts& facts);
/// With `in_order`, loads of what the body writes are left out: they cannot pass an earlier iteration.
std::vector<Stream> streams_of(const Block& body, const Facts& facts, bool in_order = false);
/// Those that move one element as `index` grows by one.
std::vector<Stream> streams_along(const Block& body, const std::string& index, const Facts& facts,
                                  bool in_order = false);

/// The bytes of one access, when `width` elements move together.
int access_bytes(const Expr& element, int width, const Facts& facts);
/// Whether the element is aligned for that access, wherever `index` is a multiple of `width`.
bool is_aligned(const Expr& element, const std::string& index, int width, const Facts& facts);

/// Each statement of `run` between its own two blocks, which hold the accesses that have moved there.
Block interleaved(std::map<std::size_t, Block> before, Block run, std::map<std::size_t, Block> after);

}  // namespace warploom
