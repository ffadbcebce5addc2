#pragma once

#include <optional>
#include <vector>

#include "common/problem.h"

namespace warploom {

// A tuning result is kept under several names in the cache, each of which outlasts another kind of change.

/// The settings under the first of `names` that can be read, which are copied to those that are missing. An entry that
/// is there but cannot be used is reported.
std::optional<Settings> read_tuned(const std::vector<std::string>& names, const std::string& kernel);
/// False if the cache cannot be written; the settings then last as long as the process.
bool write_tuned(const std::vector<std::string>& names, const Settings& settings);

/// Says on standard error that a result for `kernel` is not used, once in a process for each `reason`.
void report_unusable_tuning(const std::string& kernel, const std::string& reason);

/// Rises with each `write_tuned`, so that plans made before it can be told apart.
std::int64_t tuned_generation();

}  // namespace warploom
