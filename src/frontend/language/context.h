#pragma once

#include <functional>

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
  std::size_t& nodes;                   ///< Expression nodes made for this file so far.
  const ast::Definitions* definitions;  ///< The file's, or the built-in ones while one of those is expanded.
  Block checks;                         ///< Conditions on the sizes, which lead the kernel.
  std::vector<Doubt> doubts;
  std::set<std::string> zeroed;    ///< Temporaries that start as zeros.
  std::set<std::string> paired;    ///< Temporaries that hold complex numbers.
  std::vector<const void*> calls;  ///< The definitions that are being expanded.
  int call_height = 0;             ///< The sum of their expressions' heights.

  /// Counts towards the limit on the size of a program.
  void spend(std::size_t count, const SourceSpan& span);
  /// Counts the cost of using `expr` once more.
  Expr again(const Expr& expr, const SourceSpan& span);
  /// `value` in a form that may be used many times: a large one gets a name, by a statement that joins `before`.
  Value shared(Value value, const SourceSpan& span, Block& before);
  /// A variable that holds `value`.
  Value named(const std::string& stem, Value value, const SourceSpan& span, Block& before);
  /// A new temporary, whose declaration joins `before`.
  Symbol declare(Symbol::Role role, const std::string& stem, Element element, std::vector<Expr> shape,
                 const SourceSpan& span, Block& before);
  /// Stores in every element of an array what `value_at` gives for its offsets.
  Block fill(const Symbol& array, const SourceSpan& span,
             const std::function<Value(const std::vector<Expr>&)>& value_at);
  /// Notes that `definition` is being expanded, until it is popped from `calls`.
  void begin_call(const void* definition, const ast::Term& call);
  /// Throws the error in the definition of this name, if it has one.
  void refuse_if_faulty(const std::string& name) const;
  void require(const Expr& condition, const std::string& message, const SourceSpan& span);
  /// That an extent of the temporary `array` is not negative.
  void require_extent(const Expr& extent, const std::string& array, const SourceSpan& span);

  /// Starts a loop's scope: `name` means its index until `unbind`.
  void bind(const std::string& name, const For& loop, const SourceSpan& span);
  /// Ends the scopes of the innermost `loops`; `mark` is from `Scope::open`, before they were bound.
  void unbind(const std::vector<For>& loops, std::size_t mark);

  /// The array, or the scalar in memory, that an element names; its rank is checked.
  const Symbol& array_of(const ast::Term& element) const;
  /// The range of the axes that `index` indexes alone within `terms`, which must agree; empty if there are none.
  std::optional<Interval> implied_range(const ast::Term& index, const std::vector<const ast::Term*>& terms);
};

/// Small index arithmetic is put in place of its name, where analysis can see it.
bool is_worth_inlining(const Value& value);
/// `error`, which arose inside what `call` names, with a line that says so.
Error inside_call(const Error& error, const ast::Term& call);
/// The stores of a value that has the target's type.
Block stores_of(const Value& target, const Value& value, const SourceSpan& span, std::optional<Op> combine = {});

}  // namespace warploom::frontend
