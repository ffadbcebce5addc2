#pragma once

#include "schedule/estimate/counts.h"
#include "target/target.h"

namespace warploom {

/// What takes longest in a launch.
enum class Bottleneck : std::uint8_t { launching, memory, cache, instructions, latency, products };

struct LaunchTime {
  double microseconds = 0;
  Bottleneck bottleneck = Bottleneck::launching;
  double memory_us = 0;    ///< What its traffic with memory alone takes.
  double busy_blocks = 0;  ///< Those that are at work for most of that time.
};

/// The global arrays of a kernel at one point of the host's program.
struct KnownArrays {
  std::map<std::string, Buffer> buffers;
  std::set<std::string> cached;  ///< Workspace that is small enough to stay in the cache between launches.
  std::map<std::string, GuessedBounds> guesses;
  bool approximate = false;  ///< As `Kernel::approximate`.
};

/// Estimates a Tiles launch of plain loops on a GPU, by following a few of its warps through them. `counts`
/// are those of the nest that it was made from, or empty.
LaunchTime time_of_nest(const Launch& launch, const WorkCounts& counts, const KnownArrays& arrays,
                        const Integers& values, const Target& target);

}  // namespace warploom
