#pragma once

#include "ir/stmt.h"
#include "target/target.h"

namespace warploom {

/// The most that a block's producer does: issue bulk copies, copy rows with its threads, or also shift those.
/// One that also sends tiles out, from a second warp, serves consumers that need every register.
enum class Producer : std::uint8_t { bulk, copying, shifting, sending };

/// The threads and registers of the consumers, then of the producer, then of the shifters if there are any.
std::vector<Role> roles_for(const Target& target, int consumers, Producer producer);

}  // namespace warploom
