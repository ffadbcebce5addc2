#pragma once

#include "runtime/device.h"

namespace warploom {

/// Zeroed counters that no other stream or graph capture uses. Kernels leave them zero, so all that run on one stream
/// share them. They are never freed, since a graph may hold their address.
void* arrival_counters(Device& device, Stream stream, std::size_t bytes);
/// After a launch that failed midway: the stream's next call gets new counters.
void abandon_arrival_counters(Device& device, Stream stream);

/// A zeroed word that kernels can write and the host can read. It is never freed.
std::int32_t* new_fault_flag(Device& device);
/// This thread's own flag, for calls that wait for their result.
std::int32_t* thread_fault_flag(Device& device);
/// Reads a flag and clears it.
std::int32_t take_fault(std::int32_t* flag);

/// Memory from a device's stream-ordered allocator, given back in the same order.
class StreamMemory {
 public:
  /// No bytes take no memory.
  StreamMemory(Device& device, std::size_t bytes, Stream stream)
      : device_(device), stream_(stream), data_(bytes == 0 ? nullptr : device.allocate(bytes, stream)) {}
  ~StreamMemory() {
    if (data_ != nullptr) device_.release(data_, stream_);
  }
  StreamMemory(const StreamMemory&) = delete;
  StreamMemory& operator=(const StreamMemory&) = delete;

  void* data() const { return data_; }

 private:
  Device& device_;
  Stream stream_;
  void* data_;
};

}  // namespace warploom
