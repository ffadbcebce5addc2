#include "target/fitting.h"

#include <fmt/format.h>

#include <algorithm>

namespace warploom {
namespace {

/// The part of its memory's rated bandwidth that an H100 sustains.
constexpr double sustained_bandwidth = 0.895;
/// Chips after these may lack the instructions that only an `a` architecture has.
constexpr int last_known_major = 12;

/// AMD's chips of one family differ in their name's last character alone, and have the same matrix instructions.
std::string_view family_of(std::string_view architecture) { return architecture.substr(0, architecture.size() - 1); }

}  // namespace

int capability_of(const Target& target) { return std::stoi(target.name.substr(std::string_view("sm_").size())); }

bool runs(const NvidiaDevice& device, const Target& target) {
  if (target.dialect != Dialect::cuda || device.capability < target.oldest_capability) return false;
  if (std::ranges::any_of(target.atoms, &Atom::reads_shared)) return device.capability == capability_of(target);
  return !is_for_one_chip(target) || device.capability / 10 <= last_known_major;
}

bool runs(const AmdDevice& device, const Target& target) {
  // The chips that are named like gfx90a are older than it.
  return target.dialect == Dialect::hip &&
         (target.name == device.architecture ||
          (target.name != "gfx90a" && family_of(target.name) == family_of(device.architecture)));
}

const Target* nearest_target(const NvidiaDevice& device) {
  const Target* nearest = nullptr;
  for (const Target& target : targets()) {
    if (runs(device, target) && capability_of(target) <= device.capability) nearest = &target;
  }
  return nearest;
}

const Target* nearest_target(const AmdDevice& device) {
  const Target* nearest = nullptr;
  for (const Target& target : targets()) {
    if (runs(device, target) && (nearest == nullptr || target.name <= device.architecture)) nearest = &target;
  }
  return nearest;
}

Target fitted_to(const NvidiaDevice& device, const Target& target) {
  Target fitted = target;
  fitted.architecture = fmt::format("sm_{}{}", device.capability, is_for_one_chip(target) ? "a" : "");
  const bool is_own = nearest_target(device)->name == target.name;
  const auto limit = [&](auto of_device, auto of_row) { return is_own ? of_device : std::min(of_device, of_row); };
  fitted.resident_threads = limit(device.resident_threads, target.resident_threads);
  fitted.shared_bytes = limit(device.shared_bytes, target.shared_bytes);
  fitted.resident_shared_bytes = limit(device.resident_shared_bytes, target.resident_shared_bytes);
  fitted.multiprocessors = device.multiprocessors;
  fitted.cache_bytes_per_us *= static_cast<double>(device.multiprocessors) / target.multiprocessors;
  if (device.cache_bytes > 0) fitted.cache_bytes = device.cache_bytes;
  // The bus moves two words in each cycle of the clock that the driver reports.
  const double rated_bytes_per_us = 2 * (device.memory_khz / 1e3) * (device.memory_bus_bits / 8.0);
  if (rated_bytes_per_us > 0) fitted.memory_bytes_per_us = sustained_bandwidth * rated_bytes_per_us;
  if (target.is_measured) fitted.memory_bytes_per_us = std::min(fitted.memory_bytes_per_us, target.memory_bytes_per_us);
  return fitted;
}

Target fitted_to(const AmdDevice& device, const Target& target) {
  Target fitted = target;
  fitted.architecture = device.architecture;
  fitted.multiprocessors = device.multiprocessors;
  fitted.shared_bytes = std::min(target.shared_bytes, device.shared_bytes);
  if (device.cache_bytes > 0) fitted.cache_bytes = device.cache_bytes * target.dies;
  // What the memory's clock means depends on the kind of memory, so only the bus is compared with the row's.
  if (device.memory_bus_bits > 0)
    fitted.memory_bytes_per_us *= static_cast<double>(device.memory_bus_bits) / target.memory_bus_bits;
  return fitted;
}

}  // namespace warploom
