#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

/// The names in a kernel's shapes, but for the file's constants, in order of first appearance.
/// Throws an `Error` at a fault in the signature.
std::vector<std::string> sizes_of(const ast::Function& function, const ast::Definitions& definitions);
/// The names that a kernel's signature defines.
std::set<std::string> signature_names(const ast::Function& function, const ast::Definitions& definitions);
Passing passing_of(const ast::Declaration& declaration, bool is_result);
/// The type of a float literal on its own in this kernel.
Type real_type(const ast::Function& function);
std::vector<Expr> shape_of(const ast::Declaration& declaration, Context& context);

/// The kernel's sizes and parameters, without their shapes.
Kernel outline_of(const ast::Function& function, const ast::Definitions& definitions);
/// Puts the sizes and parameters in scope, and gives the outline's arrays their shapes.
void define_signature(const ast::Function& function, Kernel& outline, Context& context);

}  // namespace warploom::frontend
