#pragma once

#include "ir/traverse.h"
#include "schedule/cpu/costs.h"
#include "schedule/sums.h"

namespace warploom {

/// How a band runs: a loop, with the loops of its kind that nest perfectly in it and may change places with it.
struct BandPlan {
  enum class Lanes : std::uint8_t {
    none,
    innermost,  ///< The last loop holds no other, and is a SIMD loop.
    in_step,    ///< The last loop is cut into strips, each of which runs the loops inside it in step.
    tiles,      ///< The last two loops are tiled, because some array runs along each.
  };
  std::vector<std::size_t> order;  ///< Depths in the band, outermost first.
  Lanes lanes = Lanes::none;
  std::int64_t strip = 0;            ///< Iterations in a strip or along a tile; 0 if the loop is not cut.
  std::vector<Expr> transposed;      ///< The loads that go through a tile on the stack.
  std::size_t shared = 0;            ///< So many outer loops are shared among threads, as one.
  std::vector<std::string> indices;  ///< In their new order.
  std::vector<Decision> loops;       ///< Where each loop went, those that run in step included.
};

/// For each band, in the order of the text. The loops inside strips that run in step have no plan.
using BandPlans = std::vector<BandPlan>;

BandPlans plan_bands(const Block& nest, const Costs& costs, const Team& team);
bool uses_threads(const BandPlans& plans);
/// `r on threads; c on SIMD lanes`
std::string describe(const BandPlans& plans);
/// For each loop of the band that starts at `stmt`, where the plan puts it and why.
std::vector<Decision> explain_band(const Stmt& stmt, const BandPlan& plan, bool is_free);

/// The body of a launch. Adds its workspace to `host`.
Block apply_bands(const Block& nest, const BandPlans& plans, int threads, const Facts& facts, const SumContext& sums,
                  Block& host);

/// The elements that a reduction's iterations share, with their operators, if each is one element that is updated
/// whenever the body runs. Then partial results can stand in for them.
std::optional<std::vector<Store>> plain_accumulators(const Stmt& loop);

}  // namespace warploom
