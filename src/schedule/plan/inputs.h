#pragma once

#include "schedule/plan/nesting.h"

namespace warploom {

/// An array that is no operand, but is read along a tile's columns: a bias, a mask, or a row's log-sum-exp. Where a
/// loop moves it, a producer can stage it with the operands, and no step then waits for global memory.
struct StagedInput {
  Expr element;
  std::size_t rows = no_axis;  ///< Absent for a vector.
  std::size_t columns = 0;
  Bits axes = 0;
  Bits updates = 0;        ///< The tasks that read it in each step, or as they store.
  Bits finishes = 0;       ///< The products whose epilogues read it.
  bool is_packed = false;  ///< The bulk engine cannot address this vector, so a launch ahead copies it to workspace.
};

std::vector<StagedInput> inputs_to_stage(const Tiling& tiling, const Facts& facts);
/// Each loop that reads the input has a shared tile of its own for it.
int loops_reading(const StagedInput& input, const Nesting& nesting);

}  // namespace warploom
