#pragma once

#include <map>
#include <unordered_map>

#include "ir/stmt.h"

namespace warploom::sim {

/// `x` of `s += x`, `s = s + x` or `s = x + s`, and `-x` of `s = s - x`; absent for any other store.
Expr term_of(const Store& store);

/// The float buffers that a loop does nothing with but add to, at the same elements in every iteration.
std::map<std::string, Type> sums_over(const Stmt& loop);

/// Keeps what rounding drops from each element of a sum, and adds it to the next term.
class LongSum {
 public:
  explicit LongSum(Type type) : type_(type) {}

  void start() { dropped_.clear(); }
  /// The new value of the element at `offset`.
  double add(std::int64_t offset, double total, double term);

 private:
  Type type_;
  std::unordered_map<std::int64_t, double> dropped_;
};

}  // namespace warploom::sim
