#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "ir/evaluate.h"
#include "runtime/device.h"

namespace warploom {

/// An address, as an offset from one that a call supplies. With `n` parameters, bases `0..n` are theirs, and then come
/// the three of `Scratch`.
struct Address {
  std::size_t base = 0;
  std::int64_t offset = 0;
};

enum class Scratch : std::uint8_t { workspace, counters, faults };
inline std::size_t base_of(const Kernel& kernel, Scratch scratch) {
  return kernel.parameters.size() + static_cast<std::size_t>(scratch);
}

struct PlannedArray {
  Address address;
  std::shared_ptr<const Tensor> view;  ///< Its type, shape and strides.
};

/// A tensor map whose address is still open. It is encoded at its first use and only re-pointed after that.
struct PlannedMap {
  TensorMapShape shape;
  Address address;
  PlannedArray array;  ///< That the address lies in.
  std::mutex mutex;
  void* encoded_address = nullptr;
  std::optional<EncodedTensorMap> encoded;
};

/// The float scalar that a call passes as parameter `parameter`.
struct FloatParameter {
  std::size_t parameter = 0;
  Type type = Type::f32;
};

/// An integer stands for itself: on a little-endian host its low bytes are any narrower type's.
using PlannedArgument = std::variant<std::int64_t, FloatParameter, PlannedArray, std::shared_ptr<PlannedMap>>;

/// One launch with all its numbers.
struct Step {
  std::size_t launch = 0;  ///< An index into `Source::launches`.
  LaunchShape shape;
  std::vector<PlannedArgument> arguments;
  std::size_t map_count = 0;
};

struct ScratchBytes {
  std::size_t workspace = 0;
  std::size_t counters = 0;
  bool reads_device = false;  ///< Flags in memory decide which launches run.
};

/// Interprets the statements of a Threads kernel that lie outside its launches, and hands over each launch that is not
/// empty. Throws an `Error` at a failed check. `read_flag` fetches the flag of a loop that may end early; without it,
/// such a loop runs only as often as it takes to size the scratch memory.
ScratchBytes run_host_program(const Kernel& threads, const Source& source, Integers values,
                              const std::function<void(Step)>& launch,
                              const std::function<bool(Address)>& read_flag = {});

}  // namespace warploom
