#pragma once

#include "frontend/language/ast.h"
#include "ir/kernel.h"

namespace warploom::frontend {

/// Works out names, types and ranges, and spells the kernel out as Loops. It must not be generic.
/// `nodes` counts the expression nodes made for the file so far, for the limit on its size.
Kernel elaborate(const ast::Function& function, const ast::Definitions& definitions, std::size_t& nodes);

}  // namespace warploom::frontend
