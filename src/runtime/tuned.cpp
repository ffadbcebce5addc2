#include "runtime/tuned.h"

#include <fmt/format.h>

#include <atomic>
#include <mutex>
#include <set>
#include <sstream>

#include "ir/error.h"
#include "runtime/cache.h"
#include "runtime/fork.h"

namespace warploom {
namespace {

/// Then comes a line for each setting, as `--set` takes it.
constexpr std::string_view first_line = "warploom tuning, version 1";

std::atomic<std::int64_t> generation = 0;
std::mutex unsaved_mutex;
std::map<std::string, Settings> unsaved;
std::set<std::string> reported;

bool is_stored(const std::string& name) {
  std::error_code absent;
  return std::filesystem::exists(cache_path(name), absent);
}

/// Throws an `Error` that says what is wrong with the entry.
Settings parse_tuned(const std::string& name) {
  const std::optional<std::string> text = read_cache(name);
  if (!text) throw Error("is damaged or unreadable, or others can write its folder");
  std::istringstream lines(*text);
  std::string line;
  if (!std::getline(lines, line) || line != first_line) throw Error("is from a later release");
  Settings settings;
  while (std::getline(lines, line)) {
    const std::size_t equals = line.find('=');
    settings[line.substr(0, equals)] = line.substr(equals + 1);
  }
  return settings;
}

bool store_tuned(const std::string& name, const Settings& settings) {
  std::string text = fmt::format("{}\n", first_line);
  for (const auto& [key, value] : settings) text += fmt::format("{}={}\n", key, value);
  return write_cache(name, text);
}

}  // namespace

std::optional<Settings> read_tuned(const std::vector<std::string>& names, const std::string& kernel) {
  {
    const Lock lock(unsaved_mutex);
    if (const auto found = unsaved.find(names.front()); found != unsaved.end()) return found->second;
  }
  for (const std::string& name : names) {
    if (!is_stored(name)) continue;
    try {
      Settings settings = parse_tuned(name);
      for (const std::string& other : names) {
        if (!is_stored(other)) store_tuned(other, settings);
      }
      return settings;
    } catch (const Error& error) {
      report_unusable_tuning(kernel, fmt::format("{} {}", cache_path(name).string(), error.what()));
    }
  }
  return std::nullopt;
}

bool write_tuned(const std::vector<std::string>& names, const Settings& settings) {
  const bool saved = std::ranges::all_of(names, [&](const std::string& name) { return store_tuned(name, settings); });
  const Lock lock(unsaved_mutex);
  unsaved.erase(names.front());
  if (!saved) unsaved[names.front()] = settings;
  ++generation;
  return saved;
}

void report_unusable_tuning(const std::string& kernel, const std::string& reason) {
  const std::string message =
      fmt::format("warploom: a tuning result for {} is not used: {}; tune again to replace it\n", kernel, reason);
  const Lock lock(unsaved_mutex);
  if (reported.insert(message).second) std::fputs(message.c_str(), stderr);
}

std::int64_t tuned_generation() { return generation; }

}  // namespace warploom
