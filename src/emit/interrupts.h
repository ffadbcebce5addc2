#pragma once

#include <cstdint>

#include "ir/stmt.h"

namespace warploom {

/// Where a CPU loop looks at the flag that asks its call to stop.
enum class Polling : std::uint8_t {
  never,  ///< It is short, or it walks through an array once.
  each_iteration,
  each_strip,  ///< Between strips of iterations, since a test inside would keep it from being vectorised.
};

Polling polling_for(const For& loop);

}  // namespace warploom
