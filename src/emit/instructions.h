#pragma once

#include "emit/prelude.h"
#include "ir/expr.h"

namespace warploom {

/// The bodies of those `calls` whose operand lists vary too much to write out in `device/`: PTX's matrix products,
/// which are generated from their names, and its matrix transfers and bulk copies.
/// Throws an `Error` if a call is to a primitive that the target's dialect lacks.
std::vector<Section> instruction_sections(const std::vector<Expr>& calls, const Target& target);

}  // namespace warploom
