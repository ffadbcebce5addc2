#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>

#include "emit/emit.h"
#include "runtime/tensor.h"
#include "target/target.h"

namespace warploom {

/// A `CUstream` or a `hipStream_t`. Null is the default stream; devices that run on the host ignore it.
using Stream = void*;

struct LaunchShape {
  std::array<std::uint32_t, 3> grid = {1, 1, 1};  ///< Never empty.
  std::array<std::uint32_t, 3> block = {1, 1, 1};
  std::uint32_t cluster = 1;
  std::uint32_t shared_bytes = 0;  ///< Dynamic shared memory.
  bool dependent = false;
  /// If the module checks bounds: the memory behind each buffer or tensor map, and an empty tensor for a scalar.
  std::span<const Tensor> arrays;
};

/// A `TensorMap` statement with its numbers filled in. Axes are innermost first.
struct TensorMapShape {
  Type type = Type::none;  ///< `tf32` if the copy rounds.
  int rank = 0;
  std::array<std::uint64_t, 5> extents = {};
  std::array<std::uint64_t, 5> byte_strides = {};  ///< The first is the element's size.
  std::array<std::uint32_t, 5> box = {};           ///< The elements spanned: the statement's `box * step`.
  std::array<std::uint32_t, 5> steps = {};
  int swizzle_bytes = 0;
};

/// A tensor map as a kernel receives it, by value.
struct alignas(128) EncodedTensorMap {
  std::array<std::byte, 128> bytes;
};

/// Equal for two launches only if the second cannot start before the first ends.
struct StreamIdentity {
  std::uint64_t stream = 0;
  std::uint64_t capture = 0;  ///< The graph capture that the stream is recording, or 0.
  std::uint64_t fork = 0;     ///< How many forks lie between the first process and this one.
  auto operator<=>(const StreamIdentity&) const = default;
};

/// Loaded code.
class Module {
 public:
  virtual ~Module() = default;
  /// Queues `Source::launches[index]`. `arguments` holds the address of each argument's value: of a pointer, of a
  /// scalar of the argument's type, or of an `EncodedTensorMap`.
  virtual void launch(std::size_t index, const LaunchShape& shape, void** arguments, Stream stream) const = 0;
  virtual bool checks_bounds() const { return false; }
};

/// Something that runs generated code: a GPU, the CPU or the emulator. Devices live as long as the process, may be
/// used from many threads at once, and throw an `Error` on failure. Only `copy`, `synchronise*` and `time_us` wait for
/// the device; everything else must work while a stream is being captured.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as `NVIDIA H100 80GB HBM3`.
  virtual std::string name() const = 0;
  virtual Location location() const = 0;
  /// The name of the best target for this device.
  virtual std::string native_target() const = 0;
  /// `target` with this device's own limits. Throws if the device cannot run it.
  virtual Target fit(const Target& target) const = 0;

  /// Compiles `source`, or finds it in the cache, and loads it. `threads` is what it was printed from.
  virtual std::shared_ptr<const Module> load(const Source& source, const Kernel& threads, const Target& target) = 0;

  /// In stream order, aligned to 256 bytes. `bytes` is not 0.
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;
  virtual void release(void* memory, Stream stream) noexcept = 0;
  /// Zero as every stream sees it, and never freed.
  virtual void* allocate_zeroed(std::size_t bytes) = 0;
  /// Zeroed host memory that kernels can write at the same address, never freed.
  virtual void* allocate_mapped(std::size_t bytes) = 0;
  /// In stream order, in any direction. Returns once the copy is done.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;

  virtual EncodedTensorMap encode_tensor_map(const TensorMapShape& shape, void* address) = 0;
  /// Changes only the address of an encoded map.
  virtual void repoint_tensor_map(EncodedTensorMap& map, void* address) = 0;

  /// This device as `stream` sees it: code and memory belong to a CUDA context, so each context is a `Device` of its
  /// own. Null if the stream is another GPU's.
  virtual Device* for_stream(Stream stream) = 0;
  /// This device in the context that lasts as long as the process.
  virtual Device& primary() { return *this; }
  virtual StreamIdentity identify(Stream stream) = 0;
  virtual void synchronise(Stream stream) = 0;
  /// Waits for every stream.
  virtual void synchronise_all() = 0;
  /// The microseconds that the device spends on what `work` queues on the stream that it is given, which it may replay.
  virtual double time_us(const std::function<void(Stream)>& work) = 0;
};

/// What the CPU and the emulator share: memory is the host's, and a launch is over when it returns.
class HostDevice : public Device {
 public:
  Location location() const override { return {}; }
  Target fit(const Target& target) const override { return target; }
  void* allocate(std::size_t bytes, Stream stream) override;
  void release(void* memory, Stream stream) noexcept override;
  void* allocate_zeroed(std::size_t bytes) override;
  void* allocate_mapped(std::size_t bytes) override { return allocate_zeroed(bytes); }
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  /// These two throw unless overridden.
  EncodedTensorMap encode_tensor_map(const TensorMapShape& shape, void* address) override;
  void repoint_tensor_map(EncodedTensorMap& map, void* address) override;
  Device* for_stream(Stream /*stream*/) override { return this; }
  /// The calling thread.
  StreamIdentity identify(Stream stream) override;
  void synchronise(Stream /*stream*/) override {}
  void synchronise_all() override {}
  double time_us(const std::function<void(Stream)>& work) override;
};

Device& cpu_device();

/// 0 where there is no driver.
int cuda_device_count();
/// Throws an `Error` that names what is missing.
Device& cuda_device(int ordinal);

int hip_device_count();
Device& hip_device(int ordinal);

}  // namespace warploom
