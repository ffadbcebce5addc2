#pragma once

#include "common/problem.h"
#include "ir/kernel.h"

namespace warploom {

/// A dense part of a parameter, which a launch reads through once and reduces to much less: the weights of a product
/// with few rows. Memory would idle while a short launch ahead runs, so their start is asked into the cache then.
struct Weights {
  Expr first;  ///< The element that they start at.
  Expr bytes;  ///< How many are asked for.
};

std::vector<Weights> weights_to_prefetch(const Block& nest, const Facts& facts, const Integers& values);

/// Puts the requests at the start of the first of these launches that reads the weights, if it may start early.
void prefetch_weights(Block& launches, const std::vector<Weights>& weights, const Target& target);

}  // namespace warploom
