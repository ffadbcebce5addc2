#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

inline bool is_argsort(const ast::Term& term) {
  return term.kind == ast::Term::Kind::reduction && term.text == "argsort";
}

/// `let order[r, k] = argsort(x[r, c] for c)`, whose left side holds only new indices.
Block define_order(const ast::Definition& definition, const SourceSpan& span, Context& context);

/// Throws the `Error` for an `argsort` that stands anywhere else.
[[noreturn]] void refuse_argsort(const ast::Term& term);

}  // namespace warploom::frontend
