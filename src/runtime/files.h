#pragma once

#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/leftovers.h"

namespace warploom {

/// Throws an `Error` that names the file and the cause, also if it holds more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit = std::numeric_limits<std::size_t>::max());

/// Writes `parts` one after another. A regular file appears whole or not at all, and keeps the permissions of
/// the one that it replaces.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

/// The one name of the file that writing `path` makes or replaces, with every symbolic link followed.
std::filesystem::path destination_of(const std::filesystem::path& path);

/// Throws the `Error` that `write_file` would, as far as it can be foreseen.
void check_writable(const std::filesystem::path& path);

/// A new private folder, removed with all that it holds.
class TemporaryFolder : public Leftover {
 public:
  TemporaryFolder();
};

}  // namespace warploom
