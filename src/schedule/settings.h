#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/problem.h"

namespace warploom {

/// Throws an `Error` that lists the known keys, if `settings` has another.
void reject_unknown_settings(const Settings& settings);

/// The value of `key`, if it is set. Both throw an `Error` that says what is allowed.
std::optional<int> integer_setting(const Settings& settings, const std::string& key, int least, int most);
std::optional<std::string> word_setting(const Settings& settings, const std::string& key,
                                        const std::vector<std::string_view>& words);
/// `key=on` or `key=off`.
std::optional<bool> switch_setting(const Settings& settings, const std::string& key);

/// `key=128x256x64`; empty if it is not set.
std::vector<int> sides_setting(const Settings& settings, const std::string& key, std::size_t count,
                               const char* example);

}  // namespace warploom
