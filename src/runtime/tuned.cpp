#include "runtime/tuned.h"

#include <fmt/format.h>

#include <atomic>
#include <mutex>
#include <sstream>

#include "runtime/cache.h"

namespace warploom {
namespace {

/// Then comes a line for each setting, as `--set` takes it.
constexpr std::string_view first_line = "warploom tuning, version 1";

std::atomic<std::int64_t> generation = 0;
std::mutex unsaved_mutex;
std::map<std::string, Settings> unsaved;

}  // namespace

std::optional<Settings> read_tuned(const std::string& name) {
  {
    const std::lock_guard lock(unsaved_mutex);
    if (const auto found = unsaved.find(name); found != unsaved.end()) return found->second;
  }
  std::istringstream lines(read_cache(name).value_or(""));
  std::string line;
  if (!std::getline(lines, line) || line != first_line) return std::nullopt;
  Settings settings;
  while (std::getline(lines, line)) {
    const std::size_t equals = line.find('=');
    settings[line.substr(0, equals)] = line.substr(equals + 1);
  }
  return settings;
}

bool write_tuned(const std::string& name, const Settings& settings) {
  std::string text = fmt::format("{}\n", first_line);
  for (const auto& [key, value] : settings) text += fmt::format("{}={}\n", key, value);
  const bool saved = write_cache(name, text);
  const std::lock_guard lock(unsaved_mutex);
  unsaved.erase(name);
  if (!saved) unsaved[name] = settings;
  ++generation;
  return saved;
}

std::int64_t tuned_generation() { return generation; }

}  // namespace warploom
