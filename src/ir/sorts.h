#pragma once

#include "ir/stmt.h"

namespace warploom {

/// A stable ascending sort, with NaN last. In Loops it is plain code that counts the keys before each one, so that the
/// interpreter and analysis need know nothing of it. Scheduling gives it a faster way.
///
///   for c in 0..N { place = the number of j whose key precedes c's; if place < limit { order[place] = c } }
struct Sort {
  Expr index;  ///< A variable.
  Expr extent;
  Expr key;     ///< Of a wide type.
  Expr target;  ///< The element that takes `value`. Its subscript on `axis` is ignored.
  std::size_t axis = 0;
  Expr value;
  Expr limit;  ///< Only so many places are written. At most `extent`.

  Expr target_at(const Expr& place) const;
};

/// `place` and `other` are unused names.
Stmt sort_by_counting(const Sort& sort, const std::string& place, const std::string& other, const SourceSpan& span);
/// Reads that loop back, with or without the guard that analysis gives its store.
std::optional<Sort> match_sort(const Stmt& stmt);

}  // namespace warploom
