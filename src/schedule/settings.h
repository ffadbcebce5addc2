#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/problem.h"

namespace warploom {

// A key may be qualified by the name of a launch, as in `mlp_2.tile`, and then applies to that launch alone.

/// Throws an `Error` that lists the known keys, if `settings` has another.
void reject_unknown_settings(const Settings& settings);
/// Throws an `Error` that lists the launches, if a key names another.
void reject_unknown_launches(const Settings& settings, const std::vector<std::string>& launches);

/// Those that apply to every launch.
Settings unqualified(const Settings& settings);
/// Those that apply to one launch, without its name. Its own override the others.
Settings settings_for(const std::string& launch, const Settings& settings);

/// Takes each launch's settings from the fastest trial that changes only that launch. Trials are `base` with keys
/// added, by their times. Empty unless that combines two or more.
std::optional<Settings> combine_by_launch(const Settings& base, const std::multimap<double, Settings>& trials);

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
