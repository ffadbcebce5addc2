#include "lower/lower.h"

#include "ir/simplify.h"
#include "lower/nest/passes.h"
#include "lower/prefetch.h"
#include "lower/tile/passes.h"

namespace warploom {

Kernel lower(const Kernel& tiles, const Target& target) {
  Kernel kernel = tiles;
  if (is_gpu(target)) {
    kernel = lower_tiles(kernel, target);
    kernel = lower_levels(kernel, target);
    kernel = allocate_shared(kernel, target);
  }
  kernel = share_random_rounds(std::move(kernel));
  kernel = flatten_accesses(fuse_marked_products(std::move(kernel)), target);
  kernel.body = simplify(kernel.body);
  kernel = keep_loads_in_flight(kernel, target);
  kernel = merge_scopes(kernel);
  kernel = tidy_names(kernel);
  kernel.stage = Stage::threads;
  return kernel;
}

}  // namespace warploom
