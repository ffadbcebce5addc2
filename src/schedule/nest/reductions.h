#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// A schedule with only what `obstacle_to_sharing` and `may_use_atomics` ask of it.
NestSchedule sharing_options(const Settings& settings);

/// Why threads cannot share the loop's iterations, or nothing if they can.
std::optional<std::string> obstacle_to_sharing(const For& loop, const NestSchedule& schedule);

/// The updates by which two iterations of a parallel loop may meet at an element. Nothing in the loop reads that.
std::vector<Store> shared_updates(const For& loop);

/// Gives each bound loop's accumulators partial results that are private to a thread, and makes the updates whose place
/// depends on the iteration atomic. Afterwards a bound loop is a reduction just if it has partials to combine.
///
///   before: for k @block.x { for i in 0..4 { y[3 * i] += x[k, i] } }
///   after:  decl part: f32[4]; part[...] = 0
///           for k reduction @block.x { for i in 0..4 { part[i] += x[k, i] } }
///           for i in 0..4 { y[3 * i] += part[i] }
Block privatise_reductions(const Block& nest, Draft& draft);

Stmt atomic_update(Op op, const Expr& target, const Expr& value);
bool may_use_atomics(Op op, Type type, const NestSchedule& schedule);

}  // namespace warploom
