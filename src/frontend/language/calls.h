#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

/// Whether the term calls one of the file's kernels. A kernel may share its name with a built-in function, and is then
/// meant only where an argument is a whole array.
bool calls_kernel(const ast::Term& term, const Context& context);

/// Spells out a kernel's statements, once its signature is in scope.
using BodyElaborator = std::function<Block(const ast::Function&)>;

/// The callee's statements in place of the call, and the definitions of or stores to the statement's targets.
Block inline_call(const ast::Invocation& invocation, Context& context, const BodyElaborator& body_of);

}  // namespace warploom::frontend
