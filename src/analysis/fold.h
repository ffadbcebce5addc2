#pragma once

#include <map>
#include <vector>

#include "ir/stmt.h"

namespace warploom {

// Binding an inner loop widens the whole kernel: its iterations are shared out, while every statement around it is run
// by each thread along that level. These functions say what makes that safe. A buffer in registers is private to each
// thread, and cannot race.

/// Both kinds of entry list the levels concerned.
struct FoldPlan {
  std::map<const Stmt*, std::vector<Level>> single;    ///< Writes to memory, which only the first thread may make.
  std::map<const Stmt*, std::vector<Level>> barriers;  ///< Statements that need a barrier before them.
  std::map<const Block*, std::vector<Level>> closing;  ///< Loop bodies that need one at their end.
};

/// The plan for a nest whose launch is more than one wide along `launched`. What follows a reduction over a grid level
/// is taken to run in one block only, the last to arrive. The plan points into `nest`.
FoldPlan plan_fold(const Block& nest, const std::vector<Level>& launched);

/// No barrier spans a grid. Throws an `Error` that names two statements, if a loop bound to the grid would need one or
/// would repeat an update.
void check_grid_folds(const Block& nest);

}  // namespace warploom
