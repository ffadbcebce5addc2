#pragma once

#include "emit/expression.h"
#include "emit/writer.h"
#include "target/target.h"

namespace warploom {

/// Writes the statements of a launch, one at a time.
void write_body(const Kernel& kernel, const Launch& launch, const Target& target, Identifiers& names, Writer& out);

}  // namespace warploom
