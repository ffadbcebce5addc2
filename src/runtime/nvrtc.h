#pragma once

#include <filesystem>

namespace warploom {

/// Adds a folder of installed Python packages, in which NVRTC may lie under `nvidia/`. Call before compiling.
void search_for_nvrtc_in(const std::filesystem::path& site_packages);

/// The NVRTC that `compile_cuda` uses, found without loading it where possible. Throws an `Error` if there is none.
std::filesystem::path find_nvrtc();

}  // namespace warploom
