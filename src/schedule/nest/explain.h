#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// For each loop of the nest, where the draft's schedule puts it and why.
std::vector<Decision> explain_loops(const Block& nest, const Draft& draft);

}  // namespace warploom
