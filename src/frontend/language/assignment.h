#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

/// A store, inside a loop for each index on the left that nothing binds. The whole right side is read before
/// anything is written, through a temporary if need be. An update of a narrow array is left for `hold_wide`.
Block assign(const ast::Assignment& assignment, const SourceSpan& span, Context& context);
/// Throws an `Error` unless the symbol, which `target` names, can be written.
void require_writable(const Symbol& symbol, const ast::Term& target);

}  // namespace warploom::frontend
