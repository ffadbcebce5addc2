#include <cuda.h>
#include <cuda_runtime.h>

namespace {
namespace host {

template <class Kernel>
const char* launch(Kernel* kernel, Shape shape, std::initializer_list<const void*> arguments, void* stream) {
  if (shape.empty()) return nullptr;
  if (shape.grid[0] > INT32_MAX || shape.grid[1] > 65535 || shape.grid[2] > 65535) return "the grid is too large";
  cudaError_t status = cudaSuccess;
  if (shape.shared_bytes > 48 * 1024) {
    status = cudaFuncSetAttribute((const void*)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes);
  }
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(shape.grid[0], shape.grid[1], shape.grid[2]);
  config.blockDim = dim3(shape.block[0], shape.block[1], shape.block[2]);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = (cudaStream_t)stream;
  config.attrs = &overlap;
  config.numAttrs = shape.dependent ? 1 : 0;
  if (status == cudaSuccess) status = cudaLaunchKernelExC(&config, (const void*)kernel, (void**)arguments.begin());
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// Of the current device. If there is none, these leave it to the launch to say so.
bool has_at_least(cudaDeviceAttr attribute, int wanted) {
  int device = 0, value = wanted;
  if (cudaGetDevice(&device) == cudaSuccess) cudaDeviceGetAttribute(&value, attribute, device);
  return value >= wanted;
}
[[maybe_unused]] bool has_shared_bytes(int bytes) {
  return has_at_least(cudaDevAttrMaxSharedMemoryPerBlockOptin, bytes);
}
[[maybe_unused]] bool has_capability(int major, int minor) {
  return has_at_least(cudaDevAttrComputeCapabilityMajor, major + 1) ||
         (has_at_least(cudaDevAttrComputeCapabilityMajor, major) &&
          has_at_least(cudaDevAttrComputeCapabilityMinor, minor));
}

using TensorMap = CUtensorMap;

struct MapAxis {
  int64_t extent, byte_stride;
  unsigned box, step;
};

// Asked of the runtime, so that the program need not link the driver's library.
[[maybe_unused]] void* find_encoder() {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
  return function;
}

[[maybe_unused]] const char* encode(TensorMap& map, CUtensorMapDataType type, void* data, CUtensorMapSwizzle swizzle,
                                    std::initializer_list<MapAxis> axes) {
  static const auto encoder = (decltype(&cuTensorMapEncodeTiled))find_encoder();
  if (encoder == nullptr) return "there is no NVIDIA driver with tensor maps";
  cuuint64_t extents[5], strides[5];
  cuuint32_t box[5], steps[5], rank = 0;
  CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  for (MapAxis axis : axes) {
    if (rank > 0 && axis.extent > 1 && axis.byte_stride % 128 != 0) promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    if (axis.extent <= 0) return nullptr;  // No copy reads an empty array.
    extents[rank] = axis.extent;
    strides[rank] = axis.extent == 1 ? 16 : axis.byte_stride;
    box[rank] = axis.box;
    steps[rank++] = axis.step;
  }
  // A map starts at its rows' first aligned element, and keeps at least one.
  const cuuint64_t skipped = (0 - (uintptr_t)data) % 16, elements = skipped / axes.begin()->byte_stride;
  extents[0] = extents[0] > elements ? extents[0] - elements : 1;
  const CUresult status = encoder(&map, type, rank, (char*)data + skipped, extents, strides + 1, box, steps,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return status == CUDA_SUCCESS ? nullptr : "cannot encode a tensor map";
}

}  // namespace host
}  // namespace
