#pragma once

#include "target/target.h"

namespace warploom {

/// What an NVIDIA driver says of a device.
struct NvidiaDevice {
  int capability = 0;  ///< 86 for compute capability 8.6.
  int multiprocessors = 0;
  int resident_threads = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t resident_shared_bytes = 0;
  std::int64_t cache_bytes = 0;
  int memory_khz = 0;  ///< 0 if the driver does not say.
  int memory_bus_bits = 0;
};

/// What HIP says of a device.
struct AmdDevice {
  std::string architecture;
  int multiprocessors = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t cache_bytes = 0;  ///< Of one die.
  int memory_bus_bits = 0;
};

/// 90 for `sm_90`.
int capability_of(const Target& target);
/// Whether its code is compiled for one chip alone, as for `sm_90a`, and no later chip can load it.
inline bool is_for_one_chip(const Target& target) { return target.architecture.ends_with('a'); }

/// Whether the device has every instruction that the target uses.
bool runs(const NvidiaDevice& device, const Target& target);
bool runs(const AmdDevice& device, const Target& target);

/// The device's own row, else the nearest that it runs. Null if it runs none.
const Target* nearest_target(const NvidiaDevice& device);
const Target* nearest_target(const AmdDevice& device);

/// A target that the device runs, with the device's architecture and rates. Only the nearest row may exceed its own
/// limits, so that any other gets the schedule that its own chips would.
Target fitted_to(const NvidiaDevice& device, const Target& target);
Target fitted_to(const AmdDevice& device, const Target& target);

}  // namespace warploom
