#pragma once

#include "ir/expr.h"

namespace warploom::frontend {

// The language's random numbers: `f32` functions of two `i64`.

/// The top 24 bits of the counter's word, as a fraction.
Expr uniform_number(const Expr& seed, const Expr& counter);
/// The Box-Muller transform of a pair of words. An even counter takes the cosine, and an odd one the sine.
Expr normal_number(const Expr& seed, const Expr& counter);

}  // namespace warploom::frontend
