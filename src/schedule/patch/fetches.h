#pragma once

#include "schedule/patch/slices.h"

namespace warploom {

// A *run* is a block without loops. Its loads of one element become one, and those of neighbours a wide one.

/// One load into registers.
struct PatchFetch {
  Expr first;     ///< The first of its elements.
  int width = 1;  ///< How many they are.
  Expr guard;     ///< Whether they are inside their array.
  Expr fill;      ///< What stands for each of them otherwise.
  std::string registers;
  std::size_t first_use = 0;  ///< The place in the run of the first statement that needs it.
  Expr slot = 0;              ///< Which of several sets of registers it goes to.

  int words() const;
  Stmt declaration(int slots) const;
  Block code() const;
};

/// What is known around a run.
struct RunContext {
  Draft& draft;
  std::vector<Expr> not_negative;  ///< Index expressions.
};

/// A run whose loads are taken out.
///
///   before: s += x[i]; s += x[i + 1]; t += x[i + 1]; t += x[i + 2] if i + 2 < N else 0
///   after:  s += a[0]; s += a[1]; t += a[1]; t += b[0]      with the fetches a = x[i..i + 2] and b = pad(x[i + 2], 0)
class FetchedRun {
 public:
  /// `slot_of` says which set of registers the fetch of an element goes to.
  FetchedRun(const Block& run, const RunContext& context, const std::function<Expr(const Expr&)>& slot_of);

  /// In the order of their first use.
  const std::vector<PatchFetch>& fetches() const { return fetches_; }
  /// The run with wide stores, and with the fetches that `is_inside` accepts, each up to `lookahead` words before its
  /// use. The others must have been made already.
  Block code(const std::function<bool(const PatchFetch&)>& is_inside, int lookahead) const;

 private:
  const RunContext& context_;
  std::vector<PatchFetch> fetches_;
  std::vector<Block> steps_;  ///< One for each statement.
};

}  // namespace warploom
