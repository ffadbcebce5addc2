#pragma once

#include <memory>

#include "sim/emulator/traffic.h"

namespace warploom::emulator {

/// What this thread's runs of one launch have counted, until `take_emulator_counts`.
SiteCounts& counts_of(const std::shared_ptr<const Code>& code, std::size_t launch);

}  // namespace warploom::emulator
