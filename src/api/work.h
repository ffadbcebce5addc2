#pragma once

#include "ir/evaluate.h"
#include "ir/kernel.h"

namespace warploom {

/// What a call must do, as its program is written.
struct Work {
  double operations = 0;  ///< Each arithmetic operator on data counts one, so a multiply-add counts two.
  double bytes = 0;       ///< Each argument moves once, and an `inout` one twice.
  bool counted = true;    ///< False if a loop's trips depend on data, or the kernel is not Loops.
};

Work work_of(const Kernel& kernel, const Integers& sizes);

}  // namespace warploom
