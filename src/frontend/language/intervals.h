#pragma once

#include <map>

#include "ir/kernel.h"

namespace warploom::frontend {

/// `begin..end`, as `i64` expressions.
struct Interval {
  Expr begin;
  Expr end;
  bool operator==(const Interval&) const = default;
};

/// The number of nodes in the expression's tree.
std::size_t size_of(const Expr& expr);
/// `a - b`, if that is the same number whatever the variables hold.
std::optional<std::int64_t> constant_difference(const Expr& a, const Expr& b);

/// Quick, cautious facts about the indices of the enclosing loops, in terms of the sizes. They only let the front end
/// leave out needless guards; the exact analysis of bounds comes later.
class Intervals {
 public:
  explicit Intervals(const Kernel& kernel);

  void enter(const For& loop);
  void leave(const For& loop);
  std::size_t depth() const { return indices_.size(); }
  std::vector<Expr> indices() const;

  /// Whether it has one value throughout a call: it holds only constants, sizes and read-only scalars.
  bool is_uniform(const Expr& expr) const;
  /// Whether the loop's range is uniform.
  bool is_uniform(const For& loop) const;
  /// Whether it depends on some index, and otherwise is uniform, and the ranges of its indices are uniform.
  bool is_rectangular(const Expr& expr) const;
  /// A uniform interval that holds every value of the loop's index, if one is evident.
  std::optional<Interval> hull(const For& loop) const;
  bool proves_at_most(const Expr& a, const Expr& b) const;
  /// The parts of `0 <= subscript and subscript < extent` that are not evident.
  Expr inside(const Expr& subscript, const Expr& extent) const;
  /// The length of a uniform interval, never negative.
  Expr length(const Interval& interval) const;

 private:
  struct Index {
    Expr lowest;  ///< Uniform, or absent.
    Expr highest;
    bool rectangular = false;
  };
  /// A uniform bound on `expr` from above or below; absent if none is evident.
  Expr bound(const Expr& expr, bool upper) const;
  Index index_of(const For& loop) const;
  bool is_natural(const Expr& uniform) const;

  std::map<std::string, bool> uniform_;  ///< True for a size, which cannot be negative.
  std::map<std::string, Index> indices_;
};

}  // namespace warploom::frontend
