#pragma once

#include <filesystem>

#include "target/target.h"

namespace warploom {

/// Adds a folder of installed Python packages, in which NVRTC may lie under `nvidia/`. Call before compiling.
void search_for_nvrtc_in(const std::filesystem::path& site_packages);

/// What the driver loads for a target that is fitted to its device: a cubin, or else PTX for the target's own row,
/// which the driver compiles. PTX serves a chip that is later than every NVRTC here. It also serves a row that is not
/// the device's `native` one, so that the code which runs is what that row's chips would run.
std::string compile_for_driver(const std::string& source, const Target& target, bool native);

}  // namespace warploom
