#pragma once

#include "ir/traverse.h"

namespace warploom::frontend {

/// `for index in begin..end { }`
For loop_over(const std::string& index, const Expr& begin, const Expr& end);
/// `body` inside `loops`, which are given outermost first and empty.
Block nest(std::vector<For> loops, Block body, const SourceSpan& span);
/// A nest over all of `shape`, around what `body` makes of the indices.
Block sweep(const std::vector<Expr>& shape, Names& names, const SourceSpan& span,
            const std::function<Stmt(const std::vector<Expr>&)>& body);

}  // namespace warploom::frontend
