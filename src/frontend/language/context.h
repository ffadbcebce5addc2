#pragma once

#include "frontend/language/ast.h"
#include "frontend/language/numbers.h"
#include "frontend/language/scope.h"

namespace warploom::frontend {

/// A subscript that is not evidently in bounds.
struct Doubt {
  Expr subscript;
  bool rectangular = false;  ///< See `Intervals::is_rectangular`.
};

/// What is known while one kernel is elaborated.
struct Context {
  Scope scope;
  Intervals intervals;
  Numbers numbers;
  std::size_t& nodes;  ///< Expression nodes made for this file so far.
  Block checks;        ///< Conditions on the sizes, which lead the kernel.
  std::vector<Doubt> doubts;

  /// Counts towards the limit on the size of a program.
  void spend(std::size_t count, const SourceSpan& span);
  /// Counts the cost of using `expr` once more.
  Expr again(const Expr& expr, const SourceSpan& span);
  void require(const Expr& condition, const std::string& message, const SourceSpan& span);

  /// Starts a loop's scope: `name` means its index until `unbind`.
  void bind(const std::string& name, const For& loop, const SourceSpan& span);
  /// Ends the scopes of the innermost `loops`; `mark` is from `Scope::open`, before they were bound.
  void unbind(const std::vector<For>& loops, std::size_t mark);

  /// The array, or the scalar in memory, that an element names; its rank is checked.
  const Symbol& array_of(const ast::Term& element) const;
  /// The range of the axes that `index` indexes alone within `terms`, which must agree; empty if there are none.
  std::optional<Interval> implied_range(const ast::Term& index, const std::vector<const ast::Term*>& terms);
};

}  // namespace warploom::frontend
