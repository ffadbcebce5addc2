#include <hip/hip_runtime.h>

namespace {
namespace host {

template <class Kernel>
const char* launch(Kernel* kernel, Shape shape, std::initializer_list<const void*> arguments, void* stream) {
  if (shape.empty()) return nullptr;
  for (int axis = 0; axis < 3; ++axis) {
    if (shape.grid[axis] > UINT32_MAX / shape.block[axis]) return "the grid is too large";
  }
  shape.shared_bytes = std::max(shape.shared_bytes, 1U);  // A block-wide vote borrows the first byte.
  const hipError_t status = hipLaunchKernel((const void*)kernel, dim3(shape.grid[0], shape.grid[1], shape.grid[2]),
                                            dim3(shape.block[0], shape.block[1], shape.block[2]),
                                            (void**)arguments.begin(), shape.shared_bytes, (hipStream_t)stream);
  return status == hipSuccess ? nullptr : hipGetErrorString(status);
}

// Of the current device. If there is none, this leaves it to the launch to say so.
[[maybe_unused]] bool has_shared_bytes(int bytes) {
  int device = 0, most = bytes;
  if (hipGetDevice(&device) == hipSuccess)
    (void)hipDeviceGetAttribute(&most, hipDeviceAttributeMaxSharedMemoryPerBlock, device);
  return most >= bytes;
}

}  // namespace host
}  // namespace
