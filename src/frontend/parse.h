#pragma once

#include "ir/kernel.h"

namespace warploom {

/// Every kernel in `text`, checked and verified: the language, or printed IR of any stage, or IR JSON.
/// `path` is for messages. Throws an `Error` that points at the fault.
std::vector<Kernel> parse(const std::string& text, const std::string& path = "<text>");

}  // namespace warploom
