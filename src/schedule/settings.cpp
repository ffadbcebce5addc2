#include "schedule/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace warploom {
namespace {

constexpr auto known_keys = std::to_array<std::string_view>({
    // Numbers.
    "math",
    "tf32",
    "deterministic",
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
});

}  // namespace

void reject_unknown_settings(const Settings& settings) {
  for (const auto& [key, value] : settings) {
    if (std::ranges::find(known_keys, key) != known_keys.end()) continue;
    throw Error(fmt::format("there is no setting '{}'; choose from {}", key, fmt::join(known_keys, ", ")));
  }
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
