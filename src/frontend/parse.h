#pragma once

#include "ir/kernel.h"

namespace warploom {

/// Every kernel in `text`, checked and verified: the language, or printed IR of any stage, or IR JSON.
/// `path` is for messages. Throws an `Error` that points at the fault.
std::vector<Kernel> parse(const std::string& text, const std::string& path = "<text>");

/// Statements as `print` writes them, not verified; for tests of passes. A buffer that is not declared holds `f32`,
/// and such a variable is an index of the stage's usual type.
Block parse_block(const std::string& text, Stage stage = Stage::loops);

}  // namespace warploom
