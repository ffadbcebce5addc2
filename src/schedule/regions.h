#pragma once

#include "schedule/plan/partition.h"

namespace warploom {

/// Whether the statement is or holds a loop whose iterations may run side by side.
bool has_parallel_loop(const Stmt& stmt);

/// Parts the host's work from the device's. The host keeps checks, integer lets, workspace, and the loops and
/// conditions on sizes that surround parallel work. Everything else is wrapped in `Launch`es, which are not yet
/// scheduled unless `partition` receives a plan for them.
/// The `reason` of each loop that is left says why it is on the host.
///
///   before: for t in 0..T { for i in 0..N map { ... }; s = ... }
///   after:  for t in 0..T { launch { for i in 0..N map { ... } }; launch { s = ... } }
Block cut_regions(const Kernel& kernel, const Facts& facts, const Integers& values, const Settings& settings,
                  Names& names, Partition& partition);

/// Adds what one of the host's declarations or lets says.
void learn_from(const Stmt& stmt, Facts& facts, Integers& values);

/// Adds what a condition of the host says about sizes, for the statements under it.
void assume_of_sizes(const Expr& condition, Facts& facts);

/// What the host would run in each iteration: the loop's body, or in a loop that data ends, what follows the test. Null
/// if the host cannot count the iterations.
Block* body_for_host(For& loop);

}  // namespace warploom
