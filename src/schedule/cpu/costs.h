#pragma once

#include "common/problem.h"

namespace warploom {

/// Less work than this, in scalar operations, is done before other threads could start on it.
constexpr double least_shared_work = 100'000;

constexpr int most_cpu_threads = 1024;

/// The threads that a region may use.
struct Team {
  int threads = 1;
  bool stated = false;  ///< By a setting, so they are used however little work there is.

  [[nodiscard]] bool is_worth(double work) const { return threads > 1 && (stated || work >= least_shared_work); }
};

/// Estimates from the numbers of one call.
struct Costs {
  const Facts& facts;
  const Integers& values;

  [[nodiscard]] std::int64_t trips(const For& loop) const;
  /// Scalar operations.
  [[nodiscard]] double work(const Block& block) const;
  /// How many elements apart the access lands at neighbouring values of `index`.
  [[nodiscard]] std::int64_t stride(const Expr& element, const std::string& index) const;
  /// What the accesses in `expr` cost an iteration of a loop over `index`: nothing where they stay in place, 1 for
  /// each that runs through memory, and up to a cache line's worth for each that jumps.
  [[nodiscard]] double along(const Expr& expr, const std::string& index) const;
  /// The same for the statements directly in the block, in which a store counts double.
  [[nodiscard]] double along(const Block& block, const std::string& index) const;
};

}  // namespace warploom
