#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// For each loop of the nest, where the draft's schedule puts it and why.
std::vector<Decision> explain_loops(const Block& nest, const Draft& draft);

/// For each launch of the host's program, in order, the same for the loops around it.
std::vector<std::vector<Decision>> explain_host_loops(const Block& host);

}  // namespace warploom
