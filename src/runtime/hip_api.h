#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

/// The parts of HIP's runtime that warploom calls, so that it builds without ROCm.
/// tests/hip/stand_in.cpp holds every declaration to AMD's headers.
namespace warploom::hip {

constexpr int error_out_of_memory = 2;
constexpr int capture_relaxed = 2;
constexpr int capture_active = 1;
constexpr int copy_any_direction = 4;
constexpr unsigned stream_non_blocking = 1;
constexpr std::uintptr_t stream_per_thread = 2;
constexpr unsigned host_portable_mapped_and_coherent = 0x40000003;

/// `hipDeviceProp_t` as ROCm 5 has it. Later releases keep it as `hipDeviceProp_tR0000`.
struct Properties {
  std::array<char, 256> name;
  std::size_t memory_bytes;
  std::size_t block_shared_bytes;
  std::array<std::byte, 44> unused;
  int memory_bus_bits;
  std::array<std::byte, 16> also_unused;
  int multiprocessors;
  int cache_bytes;
  std::array<std::byte, 52> not_used_either;
  std::array<char, 256> architecture;  ///< With its features, as in `gfx90a:sramecc+:xnack-`.
  std::array<std::byte, 512> rest;
};

// Handles are `void*`, and enumerations `int`. All but `hipGetStreamDeviceId` return a `hipError_t`.
#define WARPLOOM_HIP_FUNCTIONS(F)                                                                                      \
  F(hipGetDeviceCount, int*)                                                                                           \
  F(hipGetDevice, int*)                                                                                                \
  F(hipSetDevice, int)                                                                                                 \
  F(hipDeviceSynchronize)                                                                                              \
  F(hipGetStreamDeviceId, void*)                                                                                       \
  F(hipModuleLoadData, void**, const void*)                                                                            \
  F(hipModuleGetFunction, void**, void*, const char*)                                                                  \
  F(hipModuleLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, \
    void**)                                                                                                            \
  F(hipMalloc, void**, std::size_t)                                                                                    \
  F(hipMallocAsync, void**, std::size_t, void*)                                                                        \
  F(hipFreeAsync, void*, void*)                                                                                        \
  F(hipHostMalloc, void**, std::size_t, unsigned)                                                                      \
  F(hipMemsetAsync, void*, int, std::size_t, void*)                                                                    \
  F(hipMemcpyAsync, void*, const void*, std::size_t, int, void*)                                                       \
  F(hipStreamCreateWithFlags, void**, unsigned)                                                                        \
  F(hipStreamDestroy, void*)                                                                                           \
  F(hipStreamSynchronize, void*)                                                                                       \
  F(hipStreamGetCaptureInfo, void*, int*, unsigned long long*)                                                         \
  F(hipThreadExchangeStreamCaptureMode, int*)                                                                          \
  F(hipEventCreate, void**)                                                                                            \
  F(hipEventRecord, void*, void*)                                                                                      \
  F(hipEventElapsedTime, float*, void*, void*)                                                                         \
  F(hipEventDestroy, void*)

struct Runtime {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are a name and types.
#define WARPLOOM_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  WARPLOOM_HIP_FUNCTIONS(WARPLOOM_DECLARE)
#undef WARPLOOM_DECLARE
  int (*hipGetDeviceProperties)(Properties*, int) = nullptr;
  const char* (*hipGetErrorString)(int) = nullptr;
};

/// `$WARPLOOM_HIP_LIBRARY`, else ROCm's. Throws an `Error` that names what is missing.
const Runtime& runtime();

/// Throws an `Error` that says what could not be done, unless `status` is success.
void check(int status, std::string_view action);

}  // namespace warploom::hip
