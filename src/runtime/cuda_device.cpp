#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pthread.h>

#include <cstring>
#include <span>

#include "ir/error.h"
#include "ir/traverse.h"
#include "runtime/cache.h"
#include "runtime/cuda_api.h"
#include "runtime/device.h"
#include "runtime/nvrtc.h"
#include "runtime/once_map.h"
#include "target/fitting.h"

namespace warploom {
namespace {

using cuda::check;
using cuda::driver;

constexpr int portable_cluster = 8;

/// Makes a context current, and then puts the caller's back.
class InContext {
 public:
  explicit InContext(void* context) {
    void* current = nullptr;
    driver().cuCtxGetCurrent(&current);
    pushed_ = current != context && driver().cuCtxPushCurrent_v2(context) == 0;
  }
  ~InContext() {
    void* popped = nullptr;
    if (pushed_) driver().cuCtxPopCurrent_v2(&popped);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;

 private:
  bool pushed_;
};

/// Lets this thread load code and set memory aside without spoiling a graph that is being captured.
class BesideCapture {
 public:
  BesideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~BesideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;

 private:
  int mode_ = cuda::capture_relaxed;
};

using Handle = std::unique_ptr<void, int (*)(void*)>;

Handle new_stream() {
  void* stream = nullptr;
  check(driver().cuStreamCreate(&stream, cuda::stream_non_blocking), "create a stream");
  return {stream, driver().cuStreamDestroy_v2};
}

Handle record_event(Stream stream) {
  void* event = nullptr;
  check(driver().cuEventCreate(&event, 0), "create an event");
  Handle owner(event, driver().cuEventDestroy_v2);
  check(driver().cuEventRecord(event, stream), "record an event");
  return owner;
}

/// An executable graph of what `work` queues.
Handle capture(const std::function<void(Stream)>& work, Stream stream) {
  check(driver().cuStreamBeginCapture_v2(stream, cuda::capture_relaxed), "capture a graph");
  void* graph = nullptr;
  try {
    work(stream);
  } catch (...) {
    if (driver().cuStreamEndCapture(stream, &graph) == 0) driver().cuGraphDestroy(graph);
    throw;
  }
  check(driver().cuStreamEndCapture(stream, &graph), "capture a graph");
  const Handle owner(graph, driver().cuGraphDestroy);
  void* executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, driver().cuGraphExecDestroy};
}

void check_allocation(int status, std::size_t bytes) {
  if (status == cuda::error_out_of_memory)
    throw Error(fmt::format("out of GPU memory: {} more bytes are needed", bytes));
  check(status, "allocate memory");
}

int map_type(Type type) {
  switch (type) {
    case Type::u16:
    case Type::i16: return cuda::map_u16;
    case Type::u32:
    case Type::i32: return cuda::map_i32;
    case Type::u64:
    case Type::i64: return cuda::map_i64;
    case Type::f16: return cuda::map_f16;
    case Type::bf16: return cuda::map_bf16;
    case Type::tf32: return cuda::map_tf32;
    case Type::f32: return cuda::map_f32;
    case Type::f64: return cuda::map_f64;
    default: return cuda::map_u8;
  }
}

/// Never unloaded, since a graph may still launch it.
class CudaModule : public Module {
 public:
  CudaModule(void* context, std::vector<void*> functions) : context_(context), functions_(std::move(functions)) {}

  void launch(std::size_t index, const LaunchShape& shape, void** arguments, Stream stream) const override {
    std::array<cuda::LaunchAttribute, 2> attributes;
    unsigned count = 0;
    if (shape.cluster > 1) attributes[count++] = {cuda::launch_cluster_size, {shape.cluster, 1, 1}};
    if (shape.dependent) attributes[count++] = {cuda::launch_dependent, {1}};
    const cuda::LaunchConfig config = {shape.grid, shape.block, shape.shared_bytes, stream, attributes.data(), count};
    const InContext scope(context_);
    if (const int status = driver().cuLaunchKernelEx(&config, functions_[index], arguments, nullptr)) {
      check(status, fmt::format("launch {} blocks of {} threads with {} bytes of shared memory",
                                fmt::join(shape.grid, "x"), fmt::join(shape.block, "x"), shape.shared_bytes)
                        .c_str());
    }
  }

 private:
  void* context_;
  std::vector<void*> functions_;
};

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {
    check(driver().cuDeviceGet(&device_, ordinal), fmt::format("find GPU {}", ordinal).c_str());
    chip_ = {.capability = 10 * attribute(cuda::attribute_major) + attribute(cuda::attribute_minor),
             .multiprocessors = attribute(cuda::attribute_multiprocessors),
             .resident_threads = attribute(cuda::attribute_multiprocessor_threads),
             .shared_bytes = attribute(cuda::attribute_block_shared_bytes),
             .resident_shared_bytes = attribute(cuda::attribute_multiprocessor_shared_bytes),
             .cache_bytes = attribute(cuda::attribute_cache_bytes),
             .memory_khz = attribute(cuda::attribute_memory_khz),
             .memory_bus_bits = attribute(cuda::attribute_memory_bus_bits)};
    has_pools_ = attribute(cuda::attribute_memory_pools) != 0;
    const BesideCapture relaxed;
    check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU");
  }

  /// The same GPU in a context that the caller made.
  CudaDevice(CudaDevice& primary, void* context)
      : ordinal_(primary.ordinal_),
        device_(primary.device_),
        chip_(primary.chip_),
        has_pools_(primary.has_pools_),
        context_(context),
        primary_(&primary) {}

  std::string name() const override {
    std::array<char, 256> text = {};
    check(driver().cuDeviceGetName(text.data(), text.size() - 1, device_), "name the GPU");
    return text.data();
  }

  Location location() const override { return {Platform::cuda, ordinal_}; }

  std::string native_target() const override {
    if (const Target* nearest = nearest_target(chip_)) return nearest->name;
    throw Error(fmt::format("{} (sm_{}) is older than every target", name(), chip_.capability));
  }

  Target fit(const Target& target) const override {
    if (runs(chip_, target)) return fitted_to(chip_, target);
    throw Error(fmt::format("{} (sm_{}) cannot run target {}", name(), chip_.capability, target.name));
  }

  std::shared_ptr<const Module> load(const Source& source, const Kernel& threads, const Target& target) override {
    const std::string image = compile_for_driver(source.text, target, target.name == native_target());
    const InContext scope(context_);
    const BesideCapture relaxed;
    void* module = modules_.get(digest({image}), [&] {
      void* loaded = nullptr;
      check(driver().cuModuleLoadData(&loaded, image.data()), "load a kernel");
      return loaded;
    });
    std::vector<void*> functions;
    visit(threads.body, [&](const Stmt& stmt) {
      if (const auto* launch = as<Launch>(stmt)) {
        functions.push_back(prepare(module, source.launches.at(functions.size()).symbol, *launch));
      }
    });
    return std::make_shared<CudaModule>(context_, std::move(functions));
  }

  void* allocate(std::size_t bytes, Stream stream) override {
    if (!has_pools_ && identify(stream).capture != 0) {
      throw Error(name() + " has no memory pools, so a call that needs workspace cannot be captured");
    }
    const InContext scope(context_);
    const BesideCapture relaxed;
    void* memory = nullptr;
    check_allocation(has_pools_ ? driver().cuMemAllocFromPoolAsync(&memory, bytes, pool(), stream)
                                : driver().cuMemAlloc_v2(&memory, bytes),
                     bytes);
    return memory;
  }

  void release(void* memory, Stream stream) noexcept override {
    const InContext scope(context_);
    const BesideCapture relaxed;
    if (has_pools_) {
      driver().cuMemFreeAsync(memory, stream);
      return;
    }
    driver().cuStreamSynchronize(stream);
    driver().cuMemFree_v2(memory);
  }

  void* allocate_zeroed(std::size_t bytes) override {
    const InContext scope(context_);
    const BesideCapture relaxed;
    void* memory = nullptr;
    check_allocation(driver().cuMemAlloc_v2(&memory, bytes), bytes);
    // On a stream of its own, so that this waits for none of the caller's work and joins none of its graphs.
    const Handle stream = new_stream();
    check(driver().cuMemsetD8Async(memory, 0, bytes, stream.get()), "clear memory");
    check(driver().cuStreamSynchronize(stream.get()), "clear memory");
    return memory;
  }

  void* allocate_mapped(std::size_t bytes) override {
    const InContext scope(primary_->context_);  // The caller's own context may be destroyed, and its memory with it.
    const BesideCapture relaxed;
    void* memory = nullptr;
    check(driver().cuMemHostAlloc(&memory, bytes, cuda::host_portable_and_mapped), "map host memory");
    return std::memset(memory, 0, bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const InContext scope(context_);
    check(driver().cuMemcpyAsync(to, from, bytes, stream), "copy an array");
    synchronise(stream);
  }

  EncodedTensorMap encode_tensor_map(const TensorMapShape& shape, void* address) override {
    const InContext scope(context_);
    const auto swizzle = std::ranges::find(cuda::map_swizzles, shape.swizzle_bytes) - cuda::map_swizzles.begin();
    // A row that straddles lines would bring two of the wider kind into the cache for each that it needs.
    const bool is_in_lines = std::ranges::all_of(std::span(shape.byte_strides).subspan(1, shape.rank - 1),
                                                 [](auto stride) { return stride % 128 == 0; });
    const int promotion = is_in_lines ? cuda::map_promote_256_bytes : cuda::map_promote_128_bytes;
    EncodedTensorMap map = {};
    const int status = driver().cuTensorMapEncodeTiled(
        &map, map_type(shape.type), shape.rank, address, shape.extents.data(), shape.byte_strides.data() + 1,
        shape.box.data(), shape.steps.data(), /*interleave=*/0, static_cast<int>(swizzle), promotion,
        /*fill with NaN=*/0);
    const auto axes = [&](const auto& all) { return fmt::format("{}", std::span(all.data(), shape.rank)); };
    if (status != 0) {
      check(status, fmt::format("encode a tensor map of {} at {} with extents {}, strides {}, box {} and swizzle {}",
                                name_of(shape.type), address, axes(shape.extents), axes(shape.byte_strides),
                                axes(shape.box), shape.swizzle_bytes)
                        .c_str());
    }
    return map;
  }

  void repoint_tensor_map(EncodedTensorMap& map, void* address) override {
    const InContext scope(context_);
    check(driver().cuTensorMapReplaceAddress(&map, address), "move a tensor map");
  }

  Device* for_stream(Stream stream) override {
    void* context = nullptr;
    // A default stream is the current context's, and the query fails if there is none.
    if (driver().cuStreamGetCtx(stream, &context) != 0 || context == primary_->context_) return primary_;
    if (Device* device = primary_->in_context(context)) return device;
    return reinterpret_cast<std::uintptr_t>(stream) <= cuda::stream_per_thread ? primary_ : nullptr;
  }

  Device& primary() override { return *primary_; }

  /// A destroyed stream's work goes on while a new stream has its handle, so streams are told apart by their ids.
  StreamIdentity identify(Stream stream) override {
    if (stream == nullptr) return {};  // The default stream is neither captured nor destroyed.
    const InContext scope(context_);
    int status = 0;
    std::uint64_t id = 0;
    check(driver().cuStreamGetCaptureInfo_v2(stream, &status, &id, nullptr, nullptr, nullptr), "query the stream");
    if (status != cuda::capture_none) {
      // Asking for the stream's id would spoil the capture.
      const auto handle = reinterpret_cast<std::uintptr_t>(stream);
      return {handle == cuda::stream_per_thread ? static_cast<std::uint64_t>(pthread_self()) : handle, id + 1};
    }
    unsigned long long stream_id = 0;
    check(driver().cuStreamGetId(stream, &stream_id), "query the stream");
    return {stream_id + 1};
  }

  void synchronise(Stream stream) override {
    const InContext scope(context_);
    check(driver().cuStreamSynchronize(stream), "finish the work on the stream");
  }

  void synchronise_all() override {
    const InContext scope(context_);
    check(driver().cuCtxSynchronize(), "finish the work on the GPU");
  }

  /// Through a graph, so that the host's cost of launching is left out. The first replay also uploads it.
  double time_us(const std::function<void(Stream)>& work) override {
    const InContext scope(context_);
    const Handle stream = new_stream();
    const Handle graph = capture(work, stream.get());
    check(driver().cuGraphLaunch(graph.get(), stream.get()), "launch a graph");
    const Handle start = record_event(stream.get());
    check(driver().cuGraphLaunch(graph.get(), stream.get()), "launch a graph");
    const Handle stop = record_event(stream.get());
    synchronise(stream.get());
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "time a graph");
    return 1000.0 * milliseconds;
  }

 private:
  /// Null for a context of another GPU. Handles are used again after a context is destroyed, and ids are not.
  Device* in_context(void* context) {
    unsigned long long id = 0;
    check(driver().cuCtxGetId(context, &id), "query the stream's context");
    const auto open = [&]() -> std::unique_ptr<Device> {
      const InContext scope(context);
      int device = 0;
      check(driver().cuCtxGetDevice(&device), "query the stream's context");
      return device == device_ ? std::make_unique<CudaDevice>(*this, context) : nullptr;
    };
    return other_contexts_.get(id, open).get();
  }

  int attribute(int which) const {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "read the GPU's limits");
    return value;
  }

  void* prepare(void* module, const std::string& symbol, const Launch& launch) const {
    void* function = nullptr;
    check(driver().cuModuleGetFunction(&function, module, symbol.c_str()), "find a kernel");
    // The most that the device allows, since programs with one binary share its functions.
    int fixed_bytes = 0;
    check(driver().cuFuncGetAttribute(&fixed_bytes, cuda::function_static_shared_bytes, function), "inspect a kernel");
    const int available = attribute(cuda::attribute_block_shared_bytes) - fixed_bytes;
    check(driver().cuFuncSetAttribute(function, cuda::function_dynamic_shared_bytes, available), "allow shared memory");
    if (launch.cluster > portable_cluster) {
      check(driver().cuFuncSetAttribute(function, cuda::function_large_clusters, 1), "allow large clusters");
    }
    return function;
  }

  /// The driver's default pool gives its memory back at every synchronisation, which makes the next call slow.
  void* pool() {
    return pools_.get(0, [&] {
      void* created = nullptr;
      const cuda::PoolProperties properties = {.ordinal = ordinal_};
      check(driver().cuMemPoolCreate(&created, &properties), "create a memory pool");
      std::uint64_t kept_bytes = std::uint64_t{256} << 20U;
      check(driver().cuMemPoolSetAttribute(created, cuda::pool_release_threshold, &kept_bytes), "set up a memory pool");
      return created;
    });
  }

  int ordinal_;
  int device_ = 0;
  NvidiaDevice chip_;
  bool has_pools_ = false;  ///< Some virtual GPUs lack them.
  void* context_ = nullptr;
  CudaDevice* primary_ = this;
  OnceMap<unsigned long long, std::unique_ptr<Device>> other_contexts_;
  OnceMap<std::string, void*> modules_;
  OnceMap<int, void*> pools_;
};

}  // namespace

int cuda_device_count() {
  if (cuda::driver_version() == 0) return 0;
  try {
    int count = 0;
    return driver().cuDeviceGetCount(&count) == 0 ? count : 0;
  } catch (const Error&) {
    return 0;
  }
}

Device& cuda_device(int ordinal) {
  const DelayForks delay;
  static auto* devices = new OnceMap<int, std::unique_ptr<Device>>;
  return *devices->get(ordinal, [&] { return std::make_unique<CudaDevice>(ordinal); });
}

}  // namespace warploom
