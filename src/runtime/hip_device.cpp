#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "ir/error.h"
#include "runtime/cache.h"
#include "runtime/device.h"
#include "runtime/hip_api.h"
#include "runtime/once_map.h"
#include "runtime/toolchain.h"
#include "target/fitting.h"

namespace warploom {
namespace {

using hip::check;
using hip::runtime;

/// Makes a device current, and then puts the caller's back.
class OnDevice {
 public:
  explicit OnDevice(int ordinal) {
    runtime().hipGetDevice(&previous_);
    switched_ = previous_ != ordinal && runtime().hipSetDevice(ordinal) == 0;
  }
  ~OnDevice() {
    if (switched_) runtime().hipSetDevice(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int previous_ = 0;
  bool switched_;
};

/// Also lets this thread load code and set memory aside without spoiling a graph that is being captured.
class BesideCapture {
 public:
  explicit BesideCapture(int ordinal) : device_(ordinal) { runtime().hipThreadExchangeStreamCaptureMode(&mode_); }
  ~BesideCapture() { runtime().hipThreadExchangeStreamCaptureMode(&mode_); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;

 private:
  OnDevice device_;
  int mode_ = hip::capture_relaxed;
};

using Handle = std::unique_ptr<void, int (*)(void*)>;

Handle new_stream() {
  void* stream = nullptr;
  check(runtime().hipStreamCreateWithFlags(&stream, hip::stream_non_blocking), "create a stream");
  return {stream, runtime().hipStreamDestroy};
}

Handle record_event(Stream stream) {
  void* event = nullptr;
  check(runtime().hipEventCreate(&event), "create an event");
  Handle owner(event, runtime().hipEventDestroy);
  check(runtime().hipEventRecord(event, stream), "record an event");
  return owner;
}

void check_allocation(int status, std::size_t bytes) {
  if (status == hip::error_out_of_memory) {
    throw Error(fmt::format("out of GPU memory: {} more bytes are needed", bytes));
  }
  check(status, "allocate memory");
}

/// Never unloaded, since a graph may still launch it.
class HipModule : public Module {
 public:
  HipModule(int ordinal, std::vector<void*> functions) : ordinal_(ordinal), functions_(std::move(functions)) {}

  void launch(std::size_t index, const LaunchShape& shape, void** arguments, Stream stream) const override {
    const auto action = [&] {
      return fmt::format("launch {} blocks of {} threads with {} bytes of shared memory", fmt::join(shape.grid, "x"),
                         fmt::join(shape.block, "x"), shape.shared_bytes);
    };
    const auto& grid = shape.grid;
    const auto& block = shape.block;
    for (std::size_t axis = 0; axis < grid.size(); ++axis) {
      if (!std::in_range<std::uint32_t>(std::uint64_t{grid.at(axis)} * block.at(axis))) {
        throw Error(fmt::format("HIP cannot {}: an axis must have fewer than 2^32 threads", action()));
      }
    }
    const OnDevice scope(ordinal_);
    const unsigned shared_bytes = std::max(shape.shared_bytes, 1U);  // `sync_block_any` borrows a byte.
    const int status = runtime().hipModuleLaunchKernel(functions_[index], grid[0], grid[1], grid[2], block[0], block[1],
                                                       block[2], shared_bytes, stream, arguments, nullptr);
    if (status != 0) check(status, action());
  }

 private:
  int ordinal_;
  std::vector<void*> functions_;
};

class HipDevice : public Device {
 public:
  explicit HipDevice(int ordinal) : ordinal_(ordinal) {
    check(runtime().hipGetDeviceProperties(&properties_, ordinal), fmt::format("find GPU {}", ordinal));
    const std::string_view with_features = properties_.architecture.data();
    chip_ = {.architecture = std::string(with_features.substr(0, with_features.find(':'))),
             .multiprocessors = properties_.multiprocessors,
             .shared_bytes = static_cast<std::int64_t>(properties_.block_shared_bytes),
             .cache_bytes = properties_.cache_bytes,
             .memory_bus_bits = properties_.memory_bus_bits};
  }

  std::string name() const override { return properties_.name.data(); }
  Location location() const override { return {Platform::hip, ordinal_}; }

  std::string native_target() const override {
    if (const Target* nearest = nearest_target(chip_)) return nearest->name;
    throw Error(fmt::format("there is no target for {} ({})", name(), chip_.architecture));
  }

  Target fit(const Target& target) const override {
    if (runs(chip_, target)) return fitted_to(chip_, target);
    throw Error(fmt::format("{} ({}) cannot run target {}", name(), chip_.architecture, target.name));
  }

  std::shared_ptr<const Module> load(const Source& source, const Kernel& /*threads*/, const Target& target) override {
    std::string binary = compile_hip(source.text, target, Artifact::binary);
    const std::string key = digest({binary});
    // HIP may read the image again after loading it, so it is kept.
    const std::string& image = images_.get(key, [&] { return std::move(binary); });
    const BesideCapture scope(ordinal_);
    void* module = modules_.get(key, [&] {
      void* loaded = nullptr;
      check(runtime().hipModuleLoadData(&loaded, image.data()), "load a kernel");
      return loaded;
    });
    std::vector<void*> functions;
    for (const LaunchSignature& launch : source.launches) {
      check(runtime().hipModuleGetFunction(&functions.emplace_back(), module, launch.symbol.c_str()), "find a kernel");
    }
    return std::make_shared<HipModule>(ordinal_, std::move(functions));
  }

  void* allocate(std::size_t bytes, Stream stream) override {
    const BesideCapture scope(ordinal_);
    void* memory = nullptr;
    check_allocation(runtime().hipMallocAsync(&memory, bytes, stream), bytes);
    return memory;
  }

  void release(void* memory, Stream stream) noexcept override {
    const BesideCapture scope(ordinal_);
    runtime().hipFreeAsync(memory, stream);
  }

  void* allocate_zeroed(std::size_t bytes) override {
    const BesideCapture scope(ordinal_);
    void* memory = nullptr;
    check_allocation(runtime().hipMalloc(&memory, bytes), bytes);
    // On a stream of its own, so that this waits for none of the caller's work and joins none of its graphs.
    const Handle stream = new_stream();
    check(runtime().hipMemsetAsync(memory, 0, bytes, stream.get()), "clear memory");
    synchronise(stream.get());
    return memory;
  }

  void* allocate_mapped(std::size_t bytes) override {
    const BesideCapture scope(ordinal_);
    void* memory = nullptr;
    check(runtime().hipHostMalloc(&memory, bytes, hip::host_portable_mapped_and_coherent), "map host memory");
    return std::memset(memory, 0, bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const OnDevice scope(ordinal_);
    check(runtime().hipMemcpyAsync(to, from, bytes, hip::copy_any_direction, stream), "copy an array");
    synchronise(stream);
  }

  EncodedTensorMap encode_tensor_map(const TensorMapShape& /*shape*/, void* /*address*/) override { no_tensor_maps(); }
  void repoint_tensor_map(EncodedTensorMap& /*map*/, void* /*address*/) override { no_tensor_maps(); }

  Device* for_stream(Stream stream) override {
    if (reinterpret_cast<std::uintptr_t>(stream) <= hip::stream_per_thread) return this;
    const OnDevice scope(ordinal_);
    const int owner = runtime().hipGetStreamDeviceId(stream);
    return owner == ordinal_ || owner < 0 ? this : nullptr;  // The launch reports a handle that is no stream.
  }

  /// By its handle. ROCm destroys a stream only once its work is done, so a handle never stands for two busy streams.
  StreamIdentity identify(Stream stream) override {
    StreamIdentity identity = {reinterpret_cast<std::uintptr_t>(stream)};
    if (identity.stream == hip::stream_per_thread) identity.stream = static_cast<std::uint64_t>(pthread_self());
    if (stream == nullptr) return identity;  // The default stream cannot be captured.
    const OnDevice scope(ordinal_);
    int status = 0;
    unsigned long long id = 0;
    check(runtime().hipStreamGetCaptureInfo(stream, &status, &id), "query the stream");
    if (status == hip::capture_active) identity.capture = id + 1;
    return identity;
  }

  void synchronise(Stream stream) override {
    const OnDevice scope(ordinal_);
    check(runtime().hipStreamSynchronize(stream), "finish the work on the stream");
  }

  void synchronise_all() override {
    const OnDevice scope(ordinal_);
    check(runtime().hipDeviceSynchronize(), "finish the work on the GPU");
  }

  /// Between two events, so it includes any time that the device waits for the host to launch.
  double time_us(const std::function<void(Stream)>& work) override {
    const OnDevice scope(ordinal_);
    const Handle stream = new_stream();
    const Handle start = record_event(stream.get());
    work(stream.get());
    const Handle stop = record_event(stream.get());
    synchronise(stream.get());
    float milliseconds = 0;
    check(runtime().hipEventElapsedTime(&milliseconds, start.get(), stop.get()), "time the work");
    return 1000.0 * milliseconds;
  }

 private:
  [[noreturn]] void no_tensor_maps() const { throw Error(name() + " has no tensor maps"); }

  int ordinal_;
  hip::Properties properties_ = {};
  AmdDevice chip_;
  OnceMap<std::string, std::string> images_;
  OnceMap<std::string, void*> modules_;
};

}  // namespace

int hip_device_count() {
  try {
    int count = 0;
    return runtime().hipGetDeviceCount(&count) == 0 ? count : 0;
  } catch (const Error&) {
    return 0;
  }
}

Device& hip_device(int ordinal) {
  const DelayForks delay;
  static auto* devices = new OnceMap<int, std::unique_ptr<Device>>;
  return *devices->get(ordinal, [&] { return std::make_unique<HipDevice>(ordinal); });
}

}  // namespace warploom
