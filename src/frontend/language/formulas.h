#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

// A `fn` or a `const` is expanded where it is used. The language's rarer functions are themselves written as `fn`.
// Statements that an expansion needs join `before`.

/// The value of the file's function or constant, which `use` names.
Value expand(const ast::Formula& formula, const ast::Term& use, Context& context, Block& before);

/// The names of the built-in functions that are written as `fn`.
std::vector<std::string> library_names();
/// Empty unless `call` names one of those, or a function that has a complex form and a complex argument.
std::optional<Value> library_function(const ast::Term& call, const std::vector<Value>& arguments, Context& context,
                                      Block& before);
Value complex_function(const std::string& name, const std::vector<Value>& arguments, const SourceSpan& span,
                       Context& context, Block& before);

/// Throws an `Error` that shows `example` unless the call has so many arguments.
void expect_arguments(const ast::Term& call, std::size_t count, const std::string& example);

}  // namespace warploom::frontend
