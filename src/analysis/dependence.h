#pragma once

#include "analysis/access.h"

namespace warploom {

// Questions about the order of a program's accesses. Each errs towards a conflict.

/// Two accesses, at least one a write, that may touch one element.
struct Conflict {
  Access first;
  Access second;
  bool too_hard = false;  ///< Assumed, because the analysis ran out of its budget.
};

/// `the write to a[i] at f:2:3 and the read of a[i - 1] at f:2:3 may touch the same element`
std::string describe(const Conflict& conflict);

/// Which runs of two statements a question is about, by the value of an index in each.
struct Iterations {
  enum class Order : std::uint8_t { any, different, first_greater, first_less };
  Order order = Order::any;
  Expr first;  ///< Variables, absent for `any`.
  Expr second;
};

inline Iterations different(const Expr& first, const Expr& second) {
  return {Iterations::Order::different, first, second};
}
/// Those where `first` is at a later iteration than the loop with the index `second`, which has the same range.
Iterations later(const For& first, const Expr& second);

/// A conflict between the two statements, in the given iterations of the loops inside them. With `reassociate`, updates
/// by one operator do not conflict with each other.
std::optional<Conflict> find_conflict(const AccessSet& first, const AccessSet& second, const Iterations& iterations,
                                      const Premises& premises = {}, bool reassociate = false);

/// What the iterations of a loop share.
struct Carried {
  LoopKind kind = LoopKind::map;
  std::vector<Access> reductions;    ///< Of a reduction: the updates that several iterations may make to one element.
  std::optional<Conflict> conflict;  ///< Of a sequential loop: what forbids more.
};
Carried carried_by(const Stmt& loop, const Premises& premises = {});

/// Whether `inner`, a loop anywhere inside `outer`, would be a map outside it. Its bounds are not looked at.
bool is_map_across(const Stmt& outer, const For& inner, const Premises& premises = {});

/// For each statement in the loop's body, the last one that must stay in the same loop with it (itself, if none):
/// because they share a let or a private buffer, or a dependence runs back from that one to this.
std::vector<std::size_t> inseparable_until(const Stmt& loop, const Premises& premises = {});

/// Whether two neighbouring loops with the same range may run as one.
bool may_fuse(const Stmt& first, const Stmt& second, const Premises& premises = {});

/// Whether a loop that was sequential, and still is, gets a new reason.
enum class Reasons : std::uint8_t { renew, keep };
/// Sets the `kind` and `reason` of every loop.
void mark_loops(Block& block, const Premises& premises = {}, Reasons reasons = Reasons::renew);

}  // namespace warploom
