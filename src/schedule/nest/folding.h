#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

struct Folded {
  Block body;
  bool shares = false;  ///< It has a temporary that threads share.
};

/// Makes a nest with bound loops safe to run by every thread along `levels`: reductions get private partials, the
/// temporaries that bound loops write become shared, and barriers and single-thread guards go where the plan says.
/// A guard is a bound loop of one trip. `first_block` is a grid level to add to each guard, or none.
Folded fold(const Block& nest, const std::vector<Level>& levels, Draft& draft, Level first_block = Level::none);
bool is_guard(const For& loop);
inline bool is_shared_loop(const For& loop) { return loop.level != Level::none && !is_guard(loop); }
bool has_barrier(const Block& block);

}  // namespace warploom
