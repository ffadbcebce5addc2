#pragma once

#include "schedule/nest/domain.h"

namespace warploom {

/// The chunks that a thread of a whole warp loads at once, in a long row.
constexpr int long_row_unroll = 4;

/// Whether each point only reduces over ranges that data gives it, and stores what it finds.
bool has_uneven_rows(const Domain& domain, const Facts& facts);

/// A few lanes take each point. They leave one whose row is long, and the whole warp then takes those in turn.
void build_uneven_rows(const Block& nest, Draft& draft);

}  // namespace warploom
