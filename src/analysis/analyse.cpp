#include "analysis/analyse.h"

#include "analysis/bounds.h"
#include "analysis/dependence.h"
#include "analysis/passes.h"
#include "ir/simplify.h"

namespace warploom {

Kernel analyse(const Kernel& kernel) {
  Kernel result = guard_accesses(inline_lets(make_names_unique(kernel), Lets::indices));
  result.body = simplify(result.body);
  result = restore_names(std::move(result));
  mark_loops(result.body, premises_of(result));
  return place_temporaries(std::move(result));
}

}  // namespace warploom
