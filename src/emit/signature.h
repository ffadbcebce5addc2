#pragma once

#include "emit/emit.h"

namespace warploom {

/// What a launch uses from outside: the kernel's parameters in order, then its sizes, then the rest by first use.
std::vector<LaunchArgument> arguments_of(const Kernel& kernel, const Launch& launch);

}  // namespace warploom
