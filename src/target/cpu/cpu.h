#pragma once

#include "target/target.h"

namespace warploom {

/// The processor that this program runs on.
Target host_cpu();

}  // namespace warploom
