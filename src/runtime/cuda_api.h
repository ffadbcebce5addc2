#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

/// The parts of the CUDA driver and of NVRTC that warploom calls, so that it builds without a toolkit.
/// tests/runtime/cuda_api_test.cpp holds every declaration to NVIDIA's headers.
namespace warploom::cuda {

constexpr int error_out_of_memory = 2;
constexpr int error_not_initialized = 3;
constexpr int nvrtc_invalid_option = 5;

constexpr int attribute_multiprocessors = 16;
constexpr int attribute_memory_khz = 36;
constexpr int attribute_memory_bus_bits = 37;
constexpr int attribute_cache_bytes = 38;
constexpr int attribute_multiprocessor_threads = 39;
constexpr int attribute_major = 75;
constexpr int attribute_minor = 76;
constexpr int attribute_multiprocessor_shared_bytes = 81;
constexpr int attribute_block_shared_bytes = 97;
constexpr int attribute_memory_pools = 115;

constexpr int function_static_shared_bytes = 1;
constexpr int function_dynamic_shared_bytes = 8;
constexpr int function_large_clusters = 14;

constexpr int launch_cluster_size = 4;
constexpr int launch_dependent = 6;

constexpr int capture_relaxed = 2;
constexpr int capture_none = 0;
constexpr unsigned stream_non_blocking = 1;
constexpr std::uintptr_t stream_per_thread = 2;
constexpr unsigned host_portable_and_mapped = 3;
constexpr int pool_release_threshold = 4;

constexpr int map_u8 = 0;
constexpr int map_u16 = 1;
constexpr int map_i32 = 3;
constexpr int map_i64 = 5;
constexpr int map_f16 = 6;
constexpr int map_f32 = 7;
constexpr int map_f64 = 8;
constexpr int map_bf16 = 9;
constexpr int map_tf32 = 11;
constexpr int map_promote_128_bytes = 2;
constexpr int map_promote_256_bytes = 3;
/// The bytes that each value of `CUtensorMapSwizzle` spans.
constexpr std::array<int, 4> map_swizzles = {0, 32, 64, 128};

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<std::uint32_t, 16> value = {};
};

struct LaunchConfig {
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct PoolProperties {
  int allocation_type = 1;  // pinned
  int handle_types = 0;
  int location_type = 1;  // a device
  int ordinal = 0;
  std::array<std::byte, 72> unused = {};
};

// Handles are `void*`, enumerations `int`, and device addresses `void*`. Names are the exported symbols.
#define WARPLOOM_DRIVER_FUNCTIONS(F)                                                                           \
  F(cuInit, int, unsigned)                                                                                     \
  F(cuGetErrorName, int, int, const char**)                                                                    \
  F(cuGetErrorString, int, int, const char**)                                                                  \
  F(cuDeviceGetCount, int, int*)                                                                               \
  F(cuDeviceGet, int, int*, int)                                                                               \
  F(cuDeviceGetName, int, char*, int, int)                                                                     \
  F(cuDeviceGetAttribute, int, int*, int, int)                                                                 \
  F(cuDevicePrimaryCtxRetain, int, void**, int)                                                                \
  F(cuCtxGetCurrent, int, void**)                                                                              \
  F(cuCtxGetDevice, int, int*)                                                                                 \
  F(cuCtxGetId, int, void*, unsigned long long*)                                                               \
  F(cuCtxSynchronize, int)                                                                                     \
  F(cuCtxPushCurrent_v2, int, void*)                                                                           \
  F(cuCtxPopCurrent_v2, int, void**)                                                                           \
  F(cuModuleLoadData, int, void**, const void*)                                                                \
  F(cuModuleGetFunction, int, void**, void*, const char*)                                                      \
  F(cuFuncGetAttribute, int, int*, int, void*)                                                                 \
  F(cuFuncSetAttribute, int, void*, int, int)                                                                  \
  F(cuLaunchKernelEx, int, const LaunchConfig*, void*, void**, void**)                                         \
  F(cuMemAlloc_v2, int, void**, std::size_t)                                                                   \
  F(cuMemFree_v2, int, void*)                                                                                  \
  F(cuMemHostAlloc, int, void**, std::size_t, unsigned)                                                        \
  F(cuMemPoolCreate, int, void**, const PoolProperties*)                                                       \
  F(cuMemPoolSetAttribute, int, void*, int, void*)                                                             \
  F(cuMemAllocFromPoolAsync, int, void**, std::size_t, void*, void*)                                           \
  F(cuMemFreeAsync, int, void*, void*)                                                                         \
  F(cuMemsetD8Async, int, void*, unsigned char, std::size_t, void*)                                            \
  F(cuMemcpyAsync, int, void*, const void*, std::size_t, void*)                                                \
  F(cuStreamCreate, int, void**, unsigned)                                                                     \
  F(cuStreamDestroy_v2, int, void*)                                                                            \
  F(cuStreamGetCtx, int, void*, void**)                                                                        \
  F(cuStreamGetId, int, void*, unsigned long long*)                                                            \
  F(cuStreamSynchronize, int, void*)                                                                           \
  F(cuStreamGetCaptureInfo_v2, int, void*, int*, std::uint64_t*, void**, void**, std::size_t*)                 \
  F(cuThreadExchangeStreamCaptureMode, int, int*)                                                              \
  F(cuStreamBeginCapture_v2, int, void*, int)                                                                  \
  F(cuStreamEndCapture, int, void*, void**)                                                                    \
  F(cuGraphInstantiateWithFlags, int, void**, void*, unsigned long long)                                       \
  F(cuGraphLaunch, int, void*, void*)                                                                          \
  F(cuGraphDestroy, int, void*)                                                                                \
  F(cuGraphExecDestroy, int, void*)                                                                            \
  F(cuEventCreate, int, void**, unsigned)                                                                      \
  F(cuEventRecord, int, void*, void*)                                                                          \
  F(cuEventElapsedTime, int, float*, void*, void*)                                                             \
  F(cuEventDestroy_v2, int, void*)                                                                             \
  F(cuTensorMapEncodeTiled, int, void*, int, std::uint32_t, void*, const std::uint64_t*, const std::uint64_t*, \
    const std::uint32_t*, const std::uint32_t*, int, int, int, int)                                            \
  F(cuTensorMapReplaceAddress, int, void*, void*)

#define WARPLOOM_NVRTC_FUNCTIONS(F)                                                                         \
  F(nvrtcVersion, int, int*, int*)                                                                          \
  F(nvrtcGetErrorString, const char*, int)                                                                  \
  F(nvrtcCreateProgram, int, void**, const char*, const char*, int, const char* const*, const char* const*) \
  F(nvrtcDestroyProgram, int, void**)                                                                       \
  F(nvrtcCompileProgram, int, void*, int, const char* const*)                                               \
  F(nvrtcGetProgramLogSize, int, void*, std::size_t*)                                                       \
  F(nvrtcGetProgramLog, int, void*, char*)                                                                  \
  F(nvrtcGetCUBINSize, int, void*, std::size_t*)                                                            \
  F(nvrtcGetCUBIN, int, void*, char*)                                                                       \
  F(nvrtcGetPTXSize, int, void*, std::size_t*)                                                              \
  F(nvrtcGetPTX, int, void*, char*)

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are a name and types.
#define WARPLOOM_DECLARE(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
struct Driver {
  WARPLOOM_DRIVER_FUNCTIONS(WARPLOOM_DECLARE)
};
struct Nvrtc {
  WARPLOOM_NVRTC_FUNCTIONS(WARPLOOM_DECLARE)
  WARPLOOM_DECLARE(nvrtcSetFlowCallback, int, void*, int (*)(void*, void*), void*)  // Null in older releases.
};
#undef WARPLOOM_DECLARE

/// Such as 13000, or 0 where there is no driver. This does not start the driver.
int driver_version();
/// The driver, started. Throws an `Error` that says why it cannot be.
const Driver& driver();
/// Throws an `Error` that says what could not be done, unless `status` is success.
void check(int status, const char* action);

}  // namespace warploom::cuda
