#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

// A reduction needs statements. They are added to `before`, which must run just ahead of the expression.

/// Real or complex.
Value number_of(const ast::Term& term, Context& context, Block& before);
/// Real.
Value value_of(const ast::Term& term, Context& context, Block& before);
/// A `bool`; a number counts as true unless it is zero.
Expr condition_of(const ast::Term& term, Context& context, Block& before);
/// An `i64`. `what` names its purpose in the message if it is a float.
Expr integer_of(const ast::Term& term, const std::string& what, Context& context, Block& before);
/// The load of `array[subscripts]`. A subscript that is a range stands for its index, which must be bound already.
Value element_of(const ast::Term& element, Context& context, Block& before);
/// The array that a bare name stands for, unless a scalar has that name too.
const Symbol* whole_array(const ast::Term& term, const Context& context);
/// Whether the language has a function of this name.
bool is_built_in(const std::string& name);

}  // namespace warploom::frontend
