#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

constexpr std::size_t most_carried_states = 4;

/// A value that a loop carries, and what one iteration does to it: `state = term if reset else op(scale * state,
/// term)`. Any run of iterations has that form too, which is what lets threads share the loop.
struct CarriedState {
  Expr element;  ///< A scalar.
  Op op = Op::add;
  Expr term;
  Expr scale;  ///< Absent if it is 1.
  Expr reset;  ///< Absent if it is false.
};

/// A nest of maps around a loop that must run in order only because of such states.
///
///   for b in 0..B map { <before> for t in 0..T sequential { h = a[b, t] * h + x[b, t]; y[b, t] = h } <after> }
struct Recurrence {
  std::vector<For> maps;  ///< Outermost first, without their bodies.
  Block before;           ///< Declares the states and gives them their first values.
  For loop;               ///< Counts from 0 by 1. It and `after` use nothing that `before` defines but the states.
  Block after;
  std::vector<CarriedState> states;
  Block lets;  ///< What the states' terms, scales and resets need of one iteration.
  /// A run of iterations may overflow where the states do not. The loop can then be run again, in order.
  bool may_overflow = false;
};

/// `nest` is one statement.
std::optional<Recurrence> match_recurrence(const Block& nest, const Facts& facts, Names& names);

}  // namespace warploom
