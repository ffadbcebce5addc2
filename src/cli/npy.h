#pragma once

#include "cli/stored_array.h"

namespace warploom::cli {

/// Reads NumPy's format, versions 1 to 3. Throws an `Error` that names the cause.
StoredArray parse_npy(std::string_view file);

/// The bytes of a file. Floats that NumPy lacks are saved as `float32`.
std::string to_npy(const Tensor& tensor);

}  // namespace warploom::cli
