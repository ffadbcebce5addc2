#include "runtime/cuda_api.h"

#include <gtest/gtest.h>

#ifdef WARPLOOM_CUDA_HEADERS

#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvrtc.h>

#include <type_traits>

namespace warploom::cuda {
namespace {

/// CUDA 13's header keeps only the type of this one, which every driver still exports.
[[maybe_unused]] PFN_cuStreamGetCaptureInfo_v11030 capture_info = nullptr;
#define cuStreamGetCaptureInfo_v2 *capture_info

/// As the calling convention sees a type: the same size, and for a pointer to a number, the same size of number.
template <class Ours, class Theirs>
constexpr bool passes_as() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Pointee = std::remove_pointer_t<Ours>;
    if constexpr (!std::is_void_v<Pointee>) return sizeof(Pointee) == sizeof(std::remove_pointer_t<Theirs>);
  }
  return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}

template <class Ours, class Theirs>
constexpr bool same_convention = false;
template <class Result, class... Ours, class TheirResult, class... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool same_convention<Result(Ours...), TheirResult(Theirs...)> =
    passes_as<Result, TheirResult>() && (passes_as<Ours, Theirs>() && ...);

TEST(CudaApi, FunctionsAreDeclaredAsInNvidiasHeaders) {
#define EXPECT_SAME(name, Result, ...) \
  EXPECT_TRUE((same_convention<Result(__VA_ARGS__), std::remove_reference_t<decltype(name)>>)) << #name;
  WARPLOOM_DRIVER_FUNCTIONS(EXPECT_SAME)
  WARPLOOM_NVRTC_FUNCTIONS(EXPECT_SAME)
}

TEST(CudaApi, ConstantsAreNvidias) {
  const std::vector<std::pair<int, int>> pairs = {
      {error_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY},
      {error_not_initialized, CUDA_ERROR_NOT_INITIALIZED},
      {function_large_clusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED},
      {attribute_memory_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
      {attribute_memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
      {capture_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {capture_none, CU_STREAM_CAPTURE_STATUS_NONE},
      {map_u8, CU_TENSOR_MAP_DATA_TYPE_UINT8},
      {map_u16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {map_i32, CU_TENSOR_MAP_DATA_TYPE_INT32},
      {map_i64, CU_TENSOR_MAP_DATA_TYPE_INT64},
      {map_f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16},
      {map_f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32},
      {map_f64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64},
      {map_tf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32},
      {map_swizzles[CU_TENSOR_MAP_SWIZZLE_NONE], 0},
      {map_swizzles[CU_TENSOR_MAP_SWIZZLE_32B], 32},
      {map_swizzles[CU_TENSOR_MAP_SWIZZLE_64B], 64},
      {sizeof(LaunchAttribute), sizeof(CUlaunchAttribute)}};
  for (std::size_t row = 0; row < pairs.size(); ++row) EXPECT_EQ(pairs[row].first, pairs[row].second) << "row " << row;
  EXPECT_EQ(stream_per_thread, reinterpret_cast<std::uintptr_t>(CU_STREAM_PER_THREAD));
}

}  // namespace
}  // namespace warploom::cuda

#else
TEST(CudaApi, IsHeldToNvidiasHeaders) { GTEST_SKIP() << "there is no CUDA toolkit"; }
#endif
