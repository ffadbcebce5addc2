#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

/// The operator that `sum`, `max` and their kin combine with.
std::optional<Op> reduction_named(const std::string& name);
/// The value of `sum(... for k)` or one of its kin, whose loops join `before`.
Value reduction_of(const ast::Term& term, Context& context, Block& before);

}  // namespace warploom::frontend
