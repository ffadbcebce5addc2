#pragma once

#include "emit/expression.h"
#include "emit/writer.h"
#include "target/target.h"

namespace warploom {

/// Writes the statements of a launch, one at a time. Long loops end early once the word that `interrupt_flag` points
/// to is set; GPU code has no such name.
void write_body(const Kernel& kernel, const Launch& launch, const Target& target, const std::string& interrupt_flag,
                Identifiers& names, Writer& out);

}  // namespace warploom
