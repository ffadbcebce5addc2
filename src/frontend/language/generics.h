#pragma once

#include "frontend/language/ast.h"

namespace warploom::frontend {

/// What one use of a generic kernel fills in.
struct Instance {
  std::map<std::string, std::string> types;  ///< For each type parameter.
  std::size_t axes = 0;                      ///< That `...` stands for.
};

/// The kernel as it would be written for that use. `...` becomes the sizes `dots0`, `dots1` and so on in a shape, and
/// indices elsewhere.
ast::Function instantiate(ast::Function function, const Instance& instance, const ast::Definitions& definitions);

bool has_ellipsis(const ast::Declaration& declaration);

}  // namespace warploom::frontend
