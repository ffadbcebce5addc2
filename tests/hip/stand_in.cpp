// A library with HIP's interface, compiled against AMD's own header, that leaves launches to the test.

#include "hip/stand_in.h"

#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstring>
#include <deque>
#include <map>
#include <type_traits>

#include "runtime/hip_api.h"

namespace {

namespace ours = warploom::hip;

/// Converts only to a type that is passed as `Ours` is: a pointer, or an integer of the same size.
template <class Ours>
struct Like {
  template <class Theirs>
    requires(std::is_pointer_v<Ours> ? std::is_pointer_v<Theirs>
                                     : !std::is_pointer_v<Theirs> && sizeof(Ours) == sizeof(Theirs))
  operator Theirs() const;  // NOLINT(google-explicit-constructor)
};

// NOLINTBEGIN(bugprone-macro-parentheses): these are a name and types.
#define EXPECT_AGREEMENT(name, ...)                                  \
  template <class... Ours>                                           \
  constexpr bool name##_takes = requires { name(Like<Ours>()...); }; \
  static_assert(name##_takes<__VA_ARGS__>);
// NOLINTEND(bugprone-macro-parentheses)
WARPLOOM_HIP_FUNCTIONS(EXPECT_AGREEMENT)

static_assert(ours::error_out_of_memory == hipErrorOutOfMemory);
static_assert(ours::capture_relaxed == hipStreamCaptureModeRelaxed);
static_assert(ours::capture_active == hipStreamCaptureStatusActive);
static_assert(ours::copy_any_direction == hipMemcpyDefault);
static_assert(ours::stream_non_blocking == hipStreamNonBlocking);
static_assert(ours::host_portable_mapped_and_coherent ==
              (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent));
static_assert(sizeof(ours::Properties) >= sizeof(hipDeviceProp_t));
static_assert(offsetof(ours::Properties, block_shared_bytes) == offsetof(hipDeviceProp_t, sharedMemPerBlock));
static_assert(offsetof(ours::Properties, multiprocessors) == offsetof(hipDeviceProp_t, multiProcessorCount));
static_assert(offsetof(ours::Properties, memory_bus_bits) == offsetof(hipDeviceProp_t, memoryBusWidth));
static_assert(offsetof(ours::Properties, cache_bytes) == offsetof(hipDeviceProp_t, l2CacheSize));
static_assert(offsetof(ours::Properties, architecture) == offsetof(hipDeviceProp_t, gcnArchName));

constexpr std::array architectures = {"gfx942:sramecc+:xnack-", "gfx1100", "gfx803"};
constexpr std::array machine_flags = {0x4CU, 0x41U, 0x2AU};  // In a code object's ELF header.

std::map<void*, std::size_t> device_memory;
std::deque<std::string> modules_and_functions;
hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

/// Opens device memory for a while, so that a host access at any other time crashes.
struct OnTheDevice {
  OnTheDevice() { protect(PROT_READ | PROT_WRITE); }
  ~OnTheDevice() { protect(PROT_NONE); }
  OnTheDevice(const OnTheDevice&) = delete;
  OnTheDevice& operator=(const OnTheDevice&) = delete;
  static void protect(int access) {
    for (const auto& [memory, bytes] : device_memory) mprotect(memory, bytes, access);
  }
};

bool would_spoil_a_capture() { return stand_in()->capturing != nullptr && capture_mode != hipStreamCaptureModeRelaxed; }

void* map_garbage(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  stand_in()->sizes[memory] = bytes;
  return std::memset(memory, 0xFF, bytes);
}

hipError_t allocate(void** memory, std::size_t bytes) {
  if (bytes > stand_in()->largest_allocation) return hipErrorOutOfMemory;
  *memory = map_garbage(bytes);
  device_memory[*memory] = bytes;
  mprotect(*memory, bytes, PROT_NONE);
  return hipSuccess;
}

template <class Handle>
hipError_t create(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&modules_and_functions.emplace_back());
  ++stand_in()->handles;
  return hipSuccess;
}

hipError_t destroy() {
  --stand_in()->handles;
  return hipSuccess;
}

}  // namespace

StandIn* stand_in() {
  static StandIn state;
  return &state;
}

const char* hipGetErrorString(hipError_t /*status*/) { return "the stand-in refuses"; }

hipError_t hipGetDeviceCount(int* count) {
  *count = architectures.size();
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = stand_in()->current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  stand_in()->current_device = device;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  if (static_cast<std::size_t>(device) >= architectures.size()) return hipErrorInvalidDevice;
  *properties = {.name = "Stand-in", .sharedMemPerBlock = 64 << 10, .multiProcessorCount = 3};
  std::string_view(architectures.at(device)).copy(properties->gcnArchName, sizeof properties->gcnArchName);
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (header.e_machine != EM_AMDGPU || header.e_type != ET_DYN) return hipErrorInvalidImage;
  if ((header.e_flags & 0xFFU) != machine_flags.at(stand_in()->current_device)) return hipErrorNoBinaryForGpu;
  const std::size_t bytes = header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize;
  *module = reinterpret_cast<hipModule_t>(&modules_and_functions.emplace_back(static_cast<const char*>(image), bytes));
  return would_spoil_a_capture() ? hipErrorStreamCaptureUnsupported : hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  const std::string descriptor = '\0' + std::string(name) + ".kd";
  if (reinterpret_cast<std::string*>(module)->find(descriptor) == std::string::npos) return hipErrorNotFound;
  *function = reinterpret_cast<hipFunction_t>(&modules_and_functions.emplace_back(name));
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void** arguments, void** extra) {
  if (extra != nullptr || block_x * block_y * block_z > 1024 || shared_bytes > 64 << 10) return hipErrorInvalidValue;
  const OnTheDevice open;
  stand_in()->run({*reinterpret_cast<std::string*>(function),
                   {grid_x, grid_y, grid_z},
                   {block_x, block_y, block_z},
                   shared_bytes,
                   stream,
                   arguments,
                   stand_in()->current_device});
  return hipSuccess;
}

hipError_t hipMalloc(void** memory, std::size_t bytes) {
  return would_spoil_a_capture() ? hipErrorStreamCaptureUnsupported : allocate(memory, bytes);
}

hipError_t hipMallocAsync(void** memory, std::size_t bytes, hipStream_t /*stream*/) {
  const hipError_t status = allocate(memory, bytes);
  if (status == hipSuccess) ++stand_in()->allocations;
  return status;
}

hipError_t hipFreeAsync(void* memory, hipStream_t /*stream*/) {
  munmap(memory, device_memory.at(memory));
  device_memory.erase(memory);
  stand_in()->sizes.erase(memory);
  --stand_in()->allocations;
  return hipSuccess;
}

hipError_t hipHostMalloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  *memory = map_garbage(bytes);
  return would_spoil_a_capture() ? hipErrorStreamCaptureUnsupported : hipSuccess;
}

hipError_t hipMemsetAsync(void* memory, int value, std::size_t bytes, hipStream_t /*stream*/) {
  const OnTheDevice open;
  std::memset(memory, value, bytes);
  return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, hipMemcpyKind /*kind*/,
                          hipStream_t /*stream*/) {
  const OnTheDevice open;
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned /*flags*/) { return create(stream); }
hipError_t hipStreamDestroy(hipStream_t /*stream*/) { return destroy(); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return stream != nullptr && stream == stand_in()->capturing ? hipErrorStreamCaptureUnsupported : hipSuccess;
}

hipError_t hipDeviceSynchronize() {
  ++stand_in()->waits[stand_in()->current_device];
  return hipSuccess;
}

int hipGetStreamDeviceId(hipStream_t stream) {
  return stand_in()->owners.contains(stream) ? stand_in()->owners.at(stream) : stand_in()->current_device;
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id) {
  *status = stream == stand_in()->capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  *id = 0;
  return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t* event) { return create(event); }
hipError_t hipEventRecord(hipEvent_t /*event*/, hipStream_t /*stream*/) { return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t /*event*/) { return destroy(); }

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t /*start*/, hipEvent_t /*stop*/) {
  *milliseconds = 0.25F;
  return hipSuccess;
}
