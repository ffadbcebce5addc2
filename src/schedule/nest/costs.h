#pragma once

#include "schedule/nest/domain.h"

namespace warploom {

/// What the cost model sees of a nest's loops and accesses, for one call's sizes.
class NestCosts {
 public:
  NestCosts(const Draft& draft, Integers values) : draft_(draft), values_(std::move(values)) {}

  std::int64_t count(const Expr& extent) const;
  std::int64_t count(const std::vector<Index>& indices) const;
  /// The bytes of memory that the block makes each lane pull, if neighbouring lanes differ by one in `index`.
  /// Stores count double.
  double along(const Block& block, const std::string& index) const;
  /// Of one access; `index` is empty for a whole warp at one element.
  double bytes_moved(const Expr& access, const std::string& index) const;

  struct Sharing {
    double cost = 0;
    std::set<int> places;           ///< Of the loops to share, counted in the order of the text.
    std::vector<const For*> loops;  ///< The same loops.
    bool nested = false;            ///< One of them is inside a condition or another loop.
  };
  /// Which of the block's loops neighbouring lanes had best share.
  Sharing best_sharing(const Block& block) const;
  /// The block's own long parallel loops, for a team that is not made of neighbouring lanes.
  Sharing outermost_sharing(const Block& block) const;

  /// Elements in a chunk along `index`: a wide access of the body's widest stream, or 1 if too little would be wide.
  int chunk_width(const Block& body, const std::string& index) const;
  /// The same for a body with loops, whose points must then be aligned and take the same path through them.
  int jammed_width(const Domain& domain) const;

 private:
  Sharing best_sharing(const Block& block, int& place) const;
  double own_cost(const Stmt& stmt, const std::string& index) const;

  const Draft& draft_;
  Integers values_;
};

/// In the units of `work_in`. One block gets through so much in the time of a launch.
constexpr double work_of_a_launch = 16384;

/// Adds a typical value for the index of each loop in the block, for estimates only.
Integers with_typical_indices(const Block& block, Integers values);
/// An estimate of the statements that the block runs.
double work_in(const Block& block, const Integers& values);

}  // namespace warploom
