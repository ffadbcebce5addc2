#include "analysis/analyse.h"

#include "analysis/bounds.h"
#include "analysis/dependence.h"
#include "analysis/passes.h"

namespace warploom {
namespace {

/// The passes that move loops rely on their kinds, which any pass may change.
Kernel marked(Kernel kernel, Reasons reasons = Reasons::renew) {
  mark_loops(kernel.body, premises_of(kernel), reasons);
  return kernel;
}

/// Turns memory into values wherever it can.
Kernel cleaned(Kernel kernel, Lets which, Reasons reasons = Reasons::renew) {
  kernel = marked(shrink_temporaries(std::move(kernel)), reasons);
  kernel = shrink_temporaries(forward_stores(std::move(kernel)));
  return tidy_statements(inline_lets(std::move(kernel), which));
}

/// Takes the program apart into the smallest nests, maps outside reductions, so that how it was written is forgotten.
Kernel normalised(Kernel kernel) {
  kernel = gather_scatters(cleaned(std::move(kernel), Lets::cheap));
  kernel = distribute_loops(expand_temporaries(marked(std::move(kernel))));
  kernel = hoist_maps(marked(std::move(kernel)), LoopKind::reduction);
  kernel = cleaned(promote_accumulators(std::move(kernel)), Lets::cheap);
  kernel = distribute_loops(share_repeated_nests(outline_reductions(marked(std::move(kernel)))));
  return inline_producers(marked(narrow_temporaries(shrink_temporaries(std::move(kernel)))));
}

/// Puts the nests together again, in the way that moves least through memory.
Kernel fused(Kernel kernel) {
  kernel = cleaned(fuse_loops(marked(std::move(kernel))), Lets::free);
  kernel = fuse_loops(hoist_maps(marked(std::move(kernel)), LoopKind::sequential));
  kernel = promote_accumulators(marked(shrink_temporaries(std::move(kernel))));
  // From here on, a recurrence runs through a scalar that the user has never seen.
  kernel = cleaned(carry_recurrences(std::move(kernel)), Lets::free, Reasons::keep);
  return trim_fills(narrow_temporaries(std::move(kernel)));
}

}  // namespace

Kernel analyse(const Kernel& kernel) {
  Kernel result = tidy_statements(inline_lets(make_names_unique(kernel), Lets::indices));
  result = stage_scattered_products(expose_segments(count_from_offsets(recognise_extremes(std::move(result)))));
  result = fused(normalised(guard_accesses(std::move(result))));
  return place_temporaries(marked(restore_names(std::move(result)), Reasons::keep));
}

}  // namespace warploom
