#pragma once

#include <optional>

#include "common/problem.h"

namespace warploom {

/// The settings in the cache entry `name`, unless it is missing, damaged or of another version.
std::optional<Settings> read_tuned(const std::string& name);
/// False if the cache cannot be written; the settings then last as long as the process.
bool write_tuned(const std::string& name, const Settings& settings);

/// Rises with each `write_tuned`, so that plans made before it can be told apart.
std::int64_t tuned_generation();

}  // namespace warploom
