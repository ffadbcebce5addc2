#pragma once

#include "ir/kernel.h"

namespace warploom {

/// The sizes and integer arguments that multiply, divide or step an index. Integer sets cannot hold such products, so
/// these are replaced by their values before `analyse`.
std::vector<std::string> sizes_to_fix(const Kernel& kernel);

/// Loops to Loops, once per program, whatever the target and the sizes:
/// - every access is proven in bounds, guarded by a `Check` on the sizes, or guarded where it happens;
/// - each matrix product is a nest of its own with its epilogue, and producers are fused into their readers;
/// - a temporary array that the host's statements share is declared `Space::global`;
/// - every loop has its `kind`, with a `reason`.
Kernel analyse(const Kernel& kernel);

}  // namespace warploom
