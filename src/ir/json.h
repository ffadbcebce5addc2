#pragma once

#include "ir/kernel.h"

namespace warploom {

/// Everything in the kernel but its source spans.
std::string to_json(const Kernel& kernel);
/// Reads what `to_json` wrote, and verifies it. `path` is for messages. Throws an `Error` that names the fault.
Kernel from_json(const std::string& text, const std::string& path = "<text>");

}  // namespace warploom
