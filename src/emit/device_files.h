#pragma once

#include <span>
#include <string_view>

namespace warploom {

struct DeviceFile {
  std::string_view path;  ///< Under `device/`, such as `portable/numbers.h`.
  std::string_view text;
};

/// Every file under `device/`, sorted by path. The build generates the definition: see `cmake/embed.cmake`.
std::span<const DeviceFile> device_files();

}  // namespace warploom
