#pragma once

#include "frontend/cursor.h"
#include "frontend/language/ast.h"

namespace warploom::frontend {

/// Reads one `kernel name(...) -> (...) { ... }` of the language.
ast::Function read_function(Cursor& cursor);
/// Reads one `fn` or `const`.
ast::Formula read_formula(Cursor& cursor);

}  // namespace warploom::frontend
