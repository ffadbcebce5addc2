#pragma once

#include "ir/kernel.h"

namespace warploom {

/// The kernel for a whole batch of calls. Each of the named parameters, and each array that it writes, gets a first
/// axis of one new size.
Kernel batched(Kernel kernel, const std::vector<std::string>& parameters);

}  // namespace warploom
