#include "runtime/scratch.h"

#include <atomic>
#include <bit>
#include <map>
#include <mutex>

#include "runtime/fork.h"

namespace warploom {
namespace {

/// Memory that is handed out in order and never taken back.
struct Run {
  std::byte* data = nullptr;
  std::size_t bytes = 0;

  template <class Allocate>
  Run take(std::size_t wanted, std::size_t chunk, Allocate allocate) {
    if (bytes < wanted) *this = {static_cast<std::byte*>(allocate(std::max(wanted, chunk))), std::max(wanted, chunk)};
    const Run taken = {data, wanted};
    *this = {data + wanted, bytes - wanted};
    return taken;
  }
};

struct Pools {
  Run counters;
  Run flags;
  std::map<StreamIdentity, Run> slots;
};

std::mutex pools_mutex;

Pools& pools_of(const Device& device) {
  static auto* pools = new std::map<const Device*, Pools>;
  return (*pools)[&device];
}

}  // namespace

void* arrival_counters(Device& device, Stream stream, std::size_t bytes) {
  const StreamIdentity identity = device.identify(stream);
  const Lock lock(pools_mutex);
  Pools& pools = pools_of(device);
  Run& slot = pools.slots[identity];
  if (slot.bytes < bytes) {
    slot = pools.counters.take(std::bit_ceil(bytes), std::size_t{2} << 20U,
                               [&](std::size_t chunk) { return device.allocate_zeroed(chunk); });
  }
  return slot.data;
}

void abandon_arrival_counters(Device& device, Stream stream) {
  const StreamIdentity identity = device.identify(stream);
  const Lock lock(pools_mutex);
  pools_of(device).slots.erase(identity);
}

std::int32_t* new_fault_flag(Device& device) {
  const Lock lock(pools_mutex);
  const Run flag = pools_of(device).flags.take(sizeof(std::int32_t), 4096,
                                               [&](std::size_t chunk) { return device.allocate_mapped(chunk); });
  return reinterpret_cast<std::int32_t*>(flag.data);
}

std::int32_t* thread_fault_flag(Device& device) {
  thread_local std::map<const Device*, std::int32_t*> flags;
  std::int32_t*& flag = flags[&device];
  if (flag == nullptr) flag = new_fault_flag(device);
  return flag;
}

std::int32_t take_fault(std::int32_t* flag) {
  const std::atomic_ref<std::int32_t> word(*flag);
  return word.load(std::memory_order_relaxed) == 0 ? 0 : word.exchange(0);
}

}  // namespace warploom
