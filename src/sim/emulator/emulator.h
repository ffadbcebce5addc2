#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace warploom {

/// Runs any GPU target's generated source on the CPU. A launch that breaks a rule of the hardware throws an `Error`
/// that quotes the line.
Device& emulator_device();

struct EmulatorOptions {
  /// Picks the order of blocks, warps and lanes (0 keeps them in order) and the layouts of opaque fragments.
  std::uint64_t seed = 1;
  /// If not 0, kernels are scheduled for a device this small, so that small problems take several waves.
  int multiprocessors = 0;
};

/// For the whole process. They start as `$WARPLOOM_EMULATOR_SEED` and `$WARPLOOM_EMULATOR_MULTIPROCESSORS`.
EmulatorOptions emulator_options();
void set_emulator_options(const EmulatorOptions& options);

/// A request is one warp's execution of one load or store.
struct MemoryCounts {
  std::int64_t shared_requests = 0;
  std::int64_t bank_conflicts = 0;  ///< Passes over the banks beyond those that the requests' widths need.
  std::int64_t global_requests = 0;
  std::int64_t global_transactions = 0;  ///< The 32-byte sectors that each request touches.

  MemoryCounts& operator+=(const MemoryCounts& other);
};

struct LineCounts : MemoryCounts {
  std::string kernel;
  int line = 0;  ///< In the generated source.
  std::string text;
};

/// What the launches made by this thread have counted since the last call, by line.
std::vector<LineCounts> take_emulator_counts();
/// The totals, and the lines that have conflicts.
std::string describe(const std::vector<LineCounts>& counts);

}  // namespace warploom
