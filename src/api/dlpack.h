#pragma once

#include <dlpack/dlpack.h>

#include "runtime/tensor.h"

namespace warploom {

/// Throws an `Error` for a type or a device that warploom lacks. Pinned host memory counts as the host's.
Tensor from_dlpack(const DLTensor& tensor);

DLDevice dlpack_device(Location location);

}  // namespace warploom
