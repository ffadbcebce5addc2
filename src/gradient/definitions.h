#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// The definitions in one block that still hold at its end: nothing after them changes their arrays or what they read.
class Definitions {
 public:
  Definitions() = default;
  /// The steps must outlive this. `locals` are the block's own arrays, or null if all are.
  Definitions(const Steps& steps, const NameSet* locals);

  /// Null unless the expression is an element of an array that has one.
  [[nodiscard]] const Step* find(const Expr& element) const;
  /// The element's formula, if its definition is elementwise; else absent.
  [[nodiscard]] Expr formula_of(const Expr& element) const;
  /// The arrays that the expression reads itself or through elementwise definitions, other than those.
  [[nodiscard]] NameSet sources_of(const Expr& expr) const;
  [[nodiscard]] bool any_source(const Expr& expr, const std::function<bool(const Step&)>& test) const;
  [[nodiscard]] const std::map<std::string, const Step*>& all() const { return steps_; }

 private:
  std::map<std::string, const Step*> steps_;
  std::map<std::string, NameSet> sources_;  ///< Of the elementwise ones.
};

/// What the indices of a step's target stand for at `element`. That target must have plain indices.
Substitution indices_at(const Expr& target, const Expr& element);

}  // namespace warploom::gradient
