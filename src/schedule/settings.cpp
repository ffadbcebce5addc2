#include "schedule/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

namespace warploom {
namespace {

constexpr auto known_keys = std::to_array<std::string_view>({
    // Numbers.
    "math",
    "tf32",
    "deterministic",
    "batch",
    // Loop nests.
    "reduce",
    "threads",
    "team",
    "vector",
    "unroll",
    "split",
    "hold",
    "stage",
    "columns",
    "scan",
    "scatter",
    "patch",
    "keep",
    "balance",
    // Matrix products.
    "mma",
    "tile",
    "stages",
    "split_k",
    "stream_k",
    "finish",
    "cluster",
    "band",
    "groups",
    "warps",
    "swap",
    "producer",
    "teams",
    "resident",
    "pack",
    "by_threads",
    "classes",
    "evict_first",
    "prefetch",
    "store",
    "early",
    "persistent",
    "dependent",
    "sweep",
    "overlap",
});

struct QualifiedKey {
  std::optional<std::string> launch;
  std::string key;
};

QualifiedKey split_key(const std::string& text) {
  const std::size_t dot = text.rfind('.');
  if (dot == std::string::npos) return {std::nullopt, text};
  return {text.substr(0, dot), text.substr(dot + 1)};
}

/// `explain` also shows a launch by its symbol.
bool names_launch(const std::string& name, const std::string& launch) {
  return name == launch || name == launch + "_kernel";
}

}  // namespace

void reject_unknown_settings(const Settings& settings) {
  for (const auto& [text, value] : settings) {
    const auto [launch, key] = split_key(text);
    if (std::ranges::find(known_keys, key) == known_keys.end())
      throw Error(fmt::format("there is no setting '{}'; choose from {}", key, fmt::join(known_keys, ", ")));
    if (launch && (key == "math" || key == "tf32"))
      throw Error(fmt::format("{}={} cannot hold: {} is set for a whole kernel, not for a launch", text, value, key));
  }
}

void reject_unknown_launches(const Settings& settings, const std::vector<std::string>& launches) {
  for (const auto& [text, value] : settings) {
    const std::optional<std::string> name = split_key(text).launch;
    if (!name || std::ranges::any_of(launches, [&](const auto& launch) { return names_launch(*name, launch); }))
      continue;
    throw Error(fmt::format("{}={} cannot hold: no launch called '{}' takes settings at these sizes; choose from {}",
                            text, value, *name, fmt::join(launches, ", ")));
  }
}

Settings unqualified(const Settings& settings) {
  Settings common = settings;
  std::erase_if(common, [](const auto& setting) { return split_key(setting.first).launch.has_value(); });
  return common;
}

Settings settings_for(const std::string& launch, const Settings& settings) {
  Settings own = unqualified(settings);
  for (const auto& [text, value] : settings) {
    const auto [name, key] = split_key(text);
    if (name && names_launch(*name, launch)) own[key] = value;
  }
  return own;
}

std::optional<Settings> combine_by_launch(const Settings& base, const std::multimap<double, Settings>& trials) {
  Settings combined = base;
  std::set<std::string> taken;
  for (const auto& [time, trial] : trials) {
    std::set<std::optional<std::string>> changed;
    for (const auto& [text, value] : trial) {
      if (!base.contains(text)) changed.insert(split_key(text).launch);
    }
    const std::optional<std::string> launch = changed.size() == 1 ? *changed.begin() : std::nullopt;
    if (launch && taken.insert(*launch).second) combined.insert(trial.begin(), trial.end());
  }
  return taken.size() > 1 ? std::optional(combined) : std::nullopt;
}

std::optional<int> integer_setting(const Settings& settings, const std::string& key, int least, int most) {
  const auto found = settings.find(key);
  if (found == settings.end()) return std::nullopt;
  const std::string& text = found->second;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    throw Error(fmt::format("{}={} cannot hold: it must be a whole number from {} to {}", key, text, least, most));
  }
  return value;
}

std::optional<std::string> word_setting(const Settings& settings, const std::string& key,
                                        const std::vector<std::string_view>& words) {
  const auto found = settings.find(key);
  if (found == settings.end()) return std::nullopt;
  if (std::ranges::find(words, found->second) == words.end()) {
    throw Error(fmt::format("{}={} cannot hold: choose from {}", key, found->second, fmt::join(words, ", ")));
  }
  return found->second;
}

std::optional<bool> switch_setting(const Settings& settings, const std::string& key) {
  const auto word = word_setting(settings, key, {"on", "off"});
  return word ? std::optional(*word == "on") : std::nullopt;
}

std::vector<int> sides_setting(const Settings& settings, const std::string& key, std::size_t count,
                               const char* example) {
  const auto found = settings.find(key);
  if (found == settings.end()) return {};
  std::vector<int> sides(count);
  const char* at = found->second.data();
  const char* const end = at + found->second.size();
  for (int& side : sides) {
    at = std::from_chars(at, end, side).ptr;
    const bool ends_right = &side == &sides.back() ? at == end : at != end && *at == 'x';
    if (at != end) ++at;
    if (!ends_right || side < 1 || side > 1024) {
      throw Error(fmt::format("{}={} cannot hold: write {} numbers from 1 to 1024, as in {}", key, found->second, count,
                              example));
    }
  }
  return sides;
}

}  // namespace warploom
