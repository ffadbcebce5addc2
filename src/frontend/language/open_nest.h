#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

/// Nested loops that are being built. Each index is bound from `add` until `close`.
class OpenNest {
 public:
  explicit OpenNest(Context& context) : context_(context), mark_(context.scope.open()) {}

  /// Adds a loop over the range that `index` states.
  void add_stated(const ast::Term& index);
  void add(const ast::Term& index, const Interval& range);
  /// Adds a loop over the range that `index` states, else the one that it takes from `terms`.
  void add_inferred(const ast::Term& index, const std::vector<const ast::Term*>& terms);
  std::vector<For>& loops() { return loops_; }
  /// Whether some range needed statements of its own.
  bool has_preambles() const;
  /// `body` inside the loops.
  Block around(Block body, const SourceSpan& span) const;
  void close() { context_.unbind(loops_, mark_); }

 private:
  void push(const ast::Term& index, For loop, Block preamble);

  Context& context_;
  std::size_t mark_;
  std::vector<For> loops_;
  std::vector<Block> preambles_;  ///< What each loop's range needs.
};

}  // namespace warploom::frontend
