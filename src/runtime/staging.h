#pragma once

#include <deque>
#include <span>
#include <vector>

#include "ir/kernel.h"
#include "runtime/scratch.h"

namespace warploom {

/// Copies of a call's host arrays in a device's memory.
class Staging {
 public:
  /// With `packed`, an array with gaps travels without them. With `exact`, every stride and alignment is kept.
  enum class Layouts : std::uint8_t { packed, exact };

  /// Copies in all but the results.
  Staging(Device& device, const Kernel& kernel, std::span<const Argument> host, Stream stream, Layouts layouts);

  std::span<Argument> arguments() { return arguments_; }
  /// Copies in each written array, results too, from `host`, whose layouts must be those on the device.
  void restore(std::span<const Argument> host);
  /// Waits for the stream, and copies each written array to its place in `host`, leaving the gaps alone.
  void copy_out(std::span<const Argument> host) const;

 private:
  Device& device_;
  const Kernel& kernel_;
  Stream stream_;
  std::deque<StreamMemory> memory_;
  std::vector<Argument> arguments_;
};

/// Zeroed host memory for any strides, at an address that `alignment` divides and twice that does not (up to 16).
Array make_strided_array(Type type, const Extents& shape, const Extents& strides, int alignment = 16);

}  // namespace warploom
