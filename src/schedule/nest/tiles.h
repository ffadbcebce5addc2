#pragma once

#include "schedule/nest/domain.h"

namespace warploom {

/// Loads of one read-only buffer that a tile of the domain's last two indices can take from one box of it.
struct Staged {
  Expr corner;  ///< The load with the least subscripts.
  std::vector<Expr> loads;
  std::array<std::size_t, 2> axes = {0, 0};  ///< The buffer's axis for each of the two indices.
  std::array<std::int64_t, 2> halo = {0, 0};
  bool transposed = false;  ///< It is contiguous along the slower index.
};

/// The loads that gain from shared memory: those that run across the lanes, and those that neighbours share.
std::vector<Staged> loads_to_stage(const Domain& domain, const Facts& facts);

}  // namespace warploom
