#pragma once

#include <vector>

#include "ir/stmt.h"

namespace warploom {

/// The scratch buffers that a host statement is the first, and the last, to use. Outside that stretch their memory
/// can serve other buffers, so a chain of temporaries needs room for two.
struct ScratchUse {
  std::vector<const Buffer*> begins;
  std::vector<const Buffer*> ends;
};

/// For each statement of `block`, about the workspace and counters that `block` itself declares. A use of a tensor map
/// is a use of its buffer.
std::vector<ScratchUse> scratch_uses(const Block& block);

}  // namespace warploom
