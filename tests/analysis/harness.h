#pragma once

#include <string>
#include <vector>

#include "ir/evaluate.h"
#include "ir/kernel.h"

namespace warploom {

Kernel kernel_of(const std::string& text);
/// Verified too.
Kernel analysed(const std::string& text);

/// What the interpreter leaves in each written array, from seeded small integers, on which sums in any order are exact.
/// Results start as rubbish.
struct Outcome {
  std::vector<std::vector<double>> arrays;
  std::string error;  ///< If not empty, the arrays mean nothing.
};
Outcome run(const Kernel& kernel, const Integers& sizes);

/// The same program with each map and reduction of constant step running backwards.
Kernel with_parallel_loops_reversed(Kernel kernel);

/// Expects the analysed kernel, forwards and backwards, to do what the original does.
void expect_same_meaning(const std::string& text, const Integers& sizes);

/// The loops and their kinds: `i:map(k:reduction) j:map`.
std::string outline_of(const Block& block);

}  // namespace warploom
