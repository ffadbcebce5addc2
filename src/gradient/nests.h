#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// The steps as loop nests, with a declaration for each array that they use and that is not among `declared`.
Block nests_of(const Steps& steps, const NameSet& declared, Symbols& symbols);

/// Takes out each of `free` that a guard sets equal to something else, and returns what stands for them.
Substitution eliminate_equalities(Guards& guards, std::vector<Index>& free);

}  // namespace warploom::gradient
