#pragma once

#include "schedule/nest/draft.h"

namespace warploom {

/// Finds room in the finished launch for shared temporaries, and for private ones that do not fit in registers.
void find_room(Draft& draft);

}  // namespace warploom
