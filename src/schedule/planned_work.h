#pragma once

#include "ir/expr.h"

namespace warploom {

/// The products that a plan computes, each once.
struct PlannedWork {
  double multiply_adds = 0;
  Type type = Type::none;
  bool is_guess = false;  ///< Data decides which tiles are skipped.
};

}  // namespace warploom
