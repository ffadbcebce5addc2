#include "frontend/limits.h"

#include <fmt/format.h>

namespace warploom::frontend {

void refuse_depth(const SourceSpan& span, int limit) {
  throw Error(span, fmt::format("this is nested deeper than the limit of {} levels", limit),
              "split it into several statements");
}

void refuse_size(const SourceSpan& span) {
  throw Error(span, fmt::format("the program is over the limit of {} operations", limits::nodes),
              "name repeated parts with 'let', or split the file");
}

}  // namespace warploom::frontend
