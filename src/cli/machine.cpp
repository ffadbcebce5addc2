#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/explain.h"
#include "cli/commands.h"
#include "runtime/cache.h"

namespace warploom::cli {
namespace {

std::string where_it_runs(const Target& target) {
  if (!is_gpu(target)) return "runs here";
  try {
    return "runs on " + resolve_backend({.target = target.name}, {}, Purpose::run).device->name();
  } catch (const Error&) {
    return "compile or --emulate";
  }
}

std::string strategies_of(const Target& target) {
  std::vector<std::string> strategies;
  for (const Atom& atom : target.atoms) {
    if (std::ranges::count(strategies, atom.strategy) == 0) strategies.push_back(atom.strategy);
  }
  return strategies.empty() ? "" : fmt::format("; mma={}", fmt::join(strategies, "|"));
}

}  // namespace

int targets_command(const Request& /*request*/) {
  const auto print_row = [](std::string_view name, std::string_view status, std::string_view description) {
    fmt::print("{:12} {:21} {}\n", name, status, description);
  };
  print_row("auto", "is " + resolve_backend({}, {}, Purpose::inspect).target->name, "The GPU present, else cpu");
  print_row("interpreter", "runs here", "The meaning of a program, one statement at a time");
  for (const Target& target : targets()) {
    print_row(target.name, where_it_runs(target), target.description + strategies_of(target));
  }
  return 0;
}

int cache_command(const Request& request) {
  if (request.clear) clear_cache(EntryKind::code);
  if (request.clear_tuned) clear_cache(EntryKind::tuning);
  const CacheUsage usage = cache_usage(EntryKind::code);
  fmt::print("{}\n{} entries, {:.1f} of {} MiB\n", cache_folder().string(), usage.entries,
             static_cast<double>(usage.bytes) / (1 << 20), cache_limit() >> 20U);
  if (const std::int64_t tuned = cache_usage(EntryKind::tuning).entries) {
    fmt::print("{} entries of tuning results, which only --clear-tuned removes\n", tuned);
  }
  return 0;
}

}  // namespace warploom::cli
