#include "driver.h"

#include <cuda.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace {

constexpr int most_shared_bytes = 232448;

thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

stand_in::Context* current() {
  return contexts.empty() ? nullptr : reinterpret_cast<stand_in::Context*>(contexts.back());
}

stand_in::Context* owner_of(CUstream stream) {
  if (stream == nullptr) return current();
  const auto found = stand_in::state().owners.find(stream);
  return found != stand_in::state().owners.end() ? found->second : &stand_in::primary_context(0);
}

struct Function {
  std::uint64_t context_id = 0;
  int allowed_shared_bytes = 48 << 10;
};

template <class Handle>
CUresult create(Handle* handle) {
  static std::array<char, 1 << 16> tokens;
  static std::size_t used = 0;
  *handle = reinterpret_cast<Handle>(&tokens.at(used++));
  return CUDA_SUCCESS;
}

CUresult in_context() { return contexts.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS; }

/// For the calls that the documentation calls potentially unsafe during a capture.
CUresult beside_capture() {
  const bool allowed = stand_in::state().captures.empty() || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  return allowed ? in_context() : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

template <class Pointer>
CUresult allocate(Pointer* pointer, std::size_t bytes) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (stand_in::state().out_of_memory) return CUDA_ERROR_OUT_OF_MEMORY;
  void* memory = std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0x55, bytes);
  std::memcpy(static_cast<void*>(pointer), static_cast<const void*>(&memory), sizeof memory);
  return CUDA_SUCCESS;
}

void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

}  // namespace

stand_in::State& stand_in::state() {
  static State state;
  return state;
}

stand_in::Context& stand_in::primary_context(int device) {
  static std::map<int, Context> primaries;
  return primaries.try_emplace(device, Context{device, static_cast<std::uint64_t>(device)}).first->second;
}

void stand_in::make_current(Context* context) {
  contexts.assign(context != nullptr ? 1 : 0, reinterpret_cast<CUcontext>(context));
}

bool stand_in::has_context() { return !contexts.empty(); }

extern "C" {

CUresult cuInit(unsigned flags) { return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuDriverGetVersion(int* version) { return *version = 13000, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char** name) { return *name = "CUDA_ERROR", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "refused", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 8, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return *device = ordinal, ordinal < 8 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return std::strncpy(name, "Stand-in", size), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = stand_in::state().major, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 114, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = most_shared_bytes, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return *value = 233472, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return *value = 1536, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = 50 << 20, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return *value = 1593000, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return *value = 5120, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = stand_in::state().pools, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = reinterpret_cast<CUcontext>(&stand_in::primary_context(device)), CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) { return *device = current()->device, CUDA_SUCCESS; }
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return *id = reinterpret_cast<stand_in::Context*>(context)->id, CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() { return ++stand_in::state().device_waits[current()->device], beside_capture(); }
CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = contexts.empty() ? nullptr : contexts.back(), CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return contexts.pop_back(), CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const char* const ptx = std::strstr(static_cast<const char*>(image), ".target ");
  if (std::memcmp(image, "\177ELF", 4) != 0 && ptx == nullptr) return CUDA_ERROR_INVALID_IMAGE;
  stand_in::state().ptx_target = ptx == nullptr ? "" : std::string(ptx, std::strcspn(ptx, "\n"));
  return create(module), beside_capture();
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  return *function = reinterpret_cast<CUfunction>(new Function{current()->id}), in_context();
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  return *value = 16, attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? in_context() : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value + 16 > most_shared_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return reinterpret_cast<Function*>(function)->allowed_shared_bytes = value, in_context();
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  const int allowed = reinterpret_cast<Function*>(function)->allowed_shared_bytes;
  if (extra != nullptr || std::cmp_greater(config->sharedMemBytes, allowed)) return CUDA_ERROR_INVALID_VALUE;
  if (reinterpret_cast<Function*>(function)->context_id != owner_of(config->hStream)->id)
    return CUDA_ERROR_INVALID_HANDLE;
  stand_in::LaunchRecord launch = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                                   .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                                   .shared_bytes = config->sharedMemBytes,
                                   .stream = config->hStream,
                                   .context = current()};
  for (unsigned index = 0; index < config->numAttrs; ++index) {
    const CUlaunchAttribute& attribute = config->attrs[index];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      launch.cluster = attribute.value.clusterDim.x * attribute.value.clusterDim.y * attribute.value.clusterDim.z;
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      launch.dependent = attribute.value.programmaticStreamSerializationAllowed == 1;
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  for (const std::size_t bytes : stand_in::state().argument_bytes) {
    launch.arguments.emplace_back(static_cast<const char*>(*arguments++), bytes);
  }
  return stand_in::state().launches.push_back(launch), in_context();
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  return beside_capture() ? beside_capture() : allocate(memory, bytes);
}
CUresult cuMemFree(CUdeviceptr memory) { return std::free(host(memory)), ++stand_in::state().frees, beside_capture(); }
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  if (flags != (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) return CUDA_ERROR_INVALID_VALUE;
  return beside_capture() ? beside_capture() : allocate(memory, bytes);
}
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (!stand_in::state().pools) return CUDA_ERROR_NOT_SUPPORTED;
  CUmemPoolProps expected = {};
  expected.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  expected.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the reserved bytes must be zero too.
  if (std::memcmp(properties, &expected, sizeof expected) != 0) return CUDA_ERROR_INVALID_VALUE;
  return create(pool), beside_capture();
}
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute attribute, void*) {
  return attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, size_t bytes, CUmemoryPool, CUstream) {
  if (const CUresult status = allocate(memory, bytes)) return status;
  return ++stand_in::state().live_allocations, in_context();
}
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream) {
  return std::free(host(memory)), --stand_in::state().live_allocations, in_context();
}
CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char value, size_t bytes, CUstream stream) {
  if (!stand_in::state().captures.contains(stream)) std::memset(host(memory), value, bytes);
  return in_context();
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return std::memcpy(host(to), host(from), bytes), in_context();
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return flags == CU_STREAM_NON_BLOCKING ? (create(stream), in_context()) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(owner_of(stream));
  return *context != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  if (stand_in::state().captures.contains(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const auto& ids = stand_in::state().stream_ids;
  return *id = ids.contains(stream) ? ids.at(stream) : reinterpret_cast<std::uintptr_t>(stream), in_context();
}
CUresult cuStreamDestroy(CUstream) { return in_context(); }
CUresult cuStreamSynchronize(CUstream stream) {
  ++stand_in::state().waits[stream];
  return stand_in::state().captures.contains(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : beside_capture();
}
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph*,
                                   const CUgraphNode**, size_t*) {
  const auto capture = stand_in::state().captures.find(stream);
  if (capture == stand_in::state().captures.end()) return *status = CU_STREAM_CAPTURE_STATUS_NONE, in_context();
  return *status = CU_STREAM_CAPTURE_STATUS_ACTIVE, *id = capture->second, in_context();
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  static std::uint64_t id = 1000;
  return stand_in::state().captures[stream] = ++id, in_context();
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return stand_in::state().captures.erase(stream), create(graph);
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph, unsigned long long) { return create(executable); }
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return in_context(); }
CUresult cuGraphDestroy(CUgraph) { return in_context(); }
CUresult cuGraphExecDestroy(CUgraphExec) { return in_context(); }
CUresult cuEventCreate(CUevent* event, unsigned) { return create(event); }
CUresult cuEventRecord(CUevent, CUstream) { return in_context(); }
CUresult cuEventDestroy(CUevent) { return in_context(); }
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return *milliseconds = 4, in_context(); }

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  bool valid = reinterpret_cast<std::uintptr_t>(map) % 64 == 0 && reinterpret_cast<std::uintptr_t>(address) % 16 == 0 &&
               interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE && rank >= 2;
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    valid =
        valid && extents[axis] > 0 && box[axis] <= 256 && steps[axis] > 0 && (axis == 0 || strides[axis - 1] % 16 == 0);
  }
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  const stand_in::MapRecord record = {address,
                                      type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                                      swizzle == CU_TENSOR_MAP_SWIZZLE_128B,
                                      promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                      {extents[0], extents[1]},
                                      strides[0],
                                      {box[0], box[1]}};
  return std::memcpy(map, &record, sizeof record), ++stand_in::state().encodings, in_context();
}
CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  return std::memcpy(map, static_cast<const void*>(&address), sizeof address), in_context();
}

}  // extern "C"
