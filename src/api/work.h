#pragma once

#include "api/program.h"
#include "ir/evaluate.h"

namespace warploom {

/// What a call must do, once analysis has taken repeats out. Work that a mask discards counts.
struct Work {
  double operations = 0;  ///< Each arithmetic operator on data counts one, so a multiply-add counts two.
  double bytes = 0;       ///< Each argument moves once, and an `inout` one twice.
  bool counted = true;    ///< False if a loop's trips depend on data, or the kernel is not Loops.
};

Work work_of(const Program& program, const Integers& sizes);

}  // namespace warploom
