#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// Reads ahead of a choice the elements that exist whatever it decides. The C++ compiler cannot tell that they do, and
/// does not vectorise a loop in which all lanes read one element under a condition.
///
///   before: for i in 0..N { total += x[i] if low <= r[i] else 0 }
///   after:  for i in 0..N { let x_in = x[i]; total += x_in if low <= r[i] else 0 }
Block read_ahead_of_choices(const Block& nest, const Facts& facts, Names& names);

}  // namespace warploom
