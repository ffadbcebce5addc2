#pragma once

#include "ir/kernel.h"

namespace warploom {

/// Throws an `Error`, at the statement's span if it has one, unless the kernel obeys the rules of its stage.
void verify(const Kernel& kernel);

}  // namespace warploom
