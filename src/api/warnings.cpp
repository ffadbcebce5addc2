#include "api/warnings.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "api/explain.h"
#include "schedule/explain_places.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr double least_product_side = 8;  ///< Below it, memory limits a product whatever multiplies it.
constexpr double least_product_area = 256;
constexpr double least_idle_us = 50;
constexpr double least_idle_slowdown = 4;  ///< Against the launch's floor.
constexpr double least_workspace_bytes = 16e6;
constexpr double least_workspace_ratio = 2;  ///< To the arguments.

struct Diagnosis {
  std::string cause;
  std::string advice;
};

/// Empty if the matrix units take the factors as they are.
std::optional<Diagnosis> diagnose_types(const CountedProduct& product, const Target& target) {
  const auto [narrower, wider] = std::ranges::minmax(product.types);
  if (narrower == wider && has_matrix_units_for(target, wider)) return std::nullopt;
  if (narrower != wider) {
    const bool narrows = is_float(narrower) && bytes_of(narrower) > 1 && bytes_of(wider) > 2;
    const Type common = narrows ? narrower : wider;
    if (has_matrix_units_for(target, common)) {
      return Diagnosis{
          fmt::format("its factors are {} and {}, and the matrix units take two of one type", name_of(product.types[0]),
                      name_of(product.types[1])),
          fmt::format("write `{}(...)` around the {} factor", name_of(common), name_of(narrows ? wider : narrower))};
    }
  }
  const std::string cause = fmt::format("the matrix units of {} take no {}", target.name, name_of(wider));
  if (!is_float(wider) && has_matrix_units_for(target, Type::i8))
    return Diagnosis{cause, "if the values fit, write `i8(...)` around both factors"};
  if (wider == Type::f32 && has_matrix_units_for(target, Type::tf32))
    return Diagnosis{cause, "if 11 bits are enough, write `tf32(...)` around both factors, or set tf32=on"};
  if (!has_matrix_units_for(target, Type::bf16))
    return Diagnosis{cause, "if the values stay below 65504, write `f16(...)` around both factors"};
  return Diagnosis{cause, "if 8 bits are enough, write `bf16(...)` around both factors"};
}

Diagnosis diagnose_product(const CountedProduct& product, const Settings& settings, const Target& target) {
  if (const auto mma = settings.find("mma"); mma != settings.end() && (mma->second == "none" || mma->second == "fma"))
    return {fmt::format("mma={} is set", mma->second), "leave that setting out"};
  if (auto types = diagnose_types(product, target)) return *types;
  if (product.is_masked) {
    return {"a condition surrounds its term", "put the condition on one factor: `(a[m, k] if c else 0) * b[k, n]`"};
  }
  if (!product.uneven_index.empty()) {
    return {fmt::format("the range of {} depends on data or on another index", product.uneven_index),
            "name the product with `let` over whole axes, and apply the range where that is used"};
  }
  return {"the statements around it cannot be cut into tiles",
          "compute it in a statement of its own, into a `var`, with plain subscripts on both factors"};
}

void warn_of_products(const LaunchEstimate& launch, const RegionWork& work, const Settings& settings,
                      const Target& target, std::vector<Warning>& warnings) {
  std::set<int> lines;
  for (const CountedProduct& product : work.counts.products) {
    const bool is_matrix = std::ranges::min(product.sides) >= least_product_side &&
                           product.sides[0] * product.sides[1] >= least_product_area &&
                           product.depth >= least_product_side;
    if (!is_matrix || !lines.insert(product.span.line).second) continue;
    auto [cause, advice] = diagnose_product(product, settings, target);
    warnings.push_back({product.span, launch.name, "a product misses the matrix units", cause, advice});
  }
}

std::string advice_for(const For& loop, bool has_obstacle) {
  if (!has_obstacle) return "make it an outermost loop, over a range that depends only on sizes";
  if (loop.kind == LoopKind::reduction) return "sum into each result with `sum(...)`, or set deterministic=off";
  return "let its trips touch different elements, or cut it into independent chunks and combine those in a second step";
}

/// Blames the longest loop that one block, or the host, must run in order; failing that, the longest that it does.
Warning explain_idleness(const RegionReport& region, const RegionWork& work, std::int64_t times) {
  Warning warning = {.span = region.span,
                     .cause = "it has too few independent results to share out",
                     .advice = "give one call more of them, such as a batch"};
  std::pair<bool, double> worst = {false, 0};
  for (const Decision& place : region.loops) {
    const bool has_obstacle = place.reason != not_worth_sharing;
    if (const std::pair rank(true, static_cast<double>(times)); place.value.starts_with("host") && rank > worst) {
      worst = rank;
      warning.cause = fmt::format("the host launches it for each trip of `{}`: {}", place.key, place.reason);
      warning.advice = "give each trip more independent work, or make the trips independent";
    }
    for (const CountedLoop& loop : work.counts.loops) {
      const bool is_placed = place.key == "for " + loop.loop->index->name && place.value == "in order" &&
                             (!has_obstacle || loop.loop->kind != LoopKind::map);
      const std::pair rank(has_obstacle, loop.trips);
      if (!is_placed || rank <= worst) continue;
      worst = rank;
      if (loop.span.line > 0) warning.span = loop.span;
      warning.cause = fmt::format("`{}` makes {:.0f} trips in order: {}", place.key, loop.trips, place.reason);
      warning.advice = advice_for(*loop.loop, has_obstacle);
    }
  }
  return warning;
}

void warn_of_idleness(const LaunchEstimate& launch, const RegionReport& region, const RegionWork& work,
                      const Target& target, std::vector<Warning>& warnings) {
  const double blocks = launch.time.busy_blocks;
  const bool has_few_blocks = 2 * blocks < target.multiprocessors;
  const bool has_few_threads =
      blocks * static_cast<double>(launch.block_threads) < target.multiprocessors * target.lanes;
  const bool is_slow =
      launch.total_us() >= least_idle_us && launch.time.microseconds >= least_idle_slowdown * work.floor.microseconds();
  if (!is_slow || !(has_few_blocks || has_few_threads)) return;
  Warning warning = explain_idleness(region, work, launch.times);
  warning.subject = launch.name;
  warning.problem = has_few_blocks ? fmt::format("most of the GPU is idle: {:.0f} of its {} multiprocessors work",
                                                 blocks, target.multiprocessors)
                                   : fmt::format("most of the GPU is idle: only {:.0f} threads work",
                                                 blocks * static_cast<double>(launch.block_threads));
  warnings.push_back(std::move(warning));
}

Diagnosis diagnose_workspace(const WorkspaceArray& array, const std::vector<LaunchEstimate>& launches) {
  const auto writer = std::ranges::find_if(
      launches, [&](const LaunchEstimate& launch) { return launch.effects.writes.contains(array.name); });
  const auto reader = std::find_if(launches.rbegin(), launches.rend(), [&](const LaunchEstimate& launch) {
    return launch.effects.reads.contains(array.name);
  });
  const std::string inline_it = "call the kernel on slices of its arguments, or have fewer statements read that array";
  if (writer == launches.end() || reader == launches.rend()) return {"it is a temporary array", inline_it};
  if (!array.is_temporary) {
    return {fmt::format("{} writes it out in the form that {} reads", writer->name, reader->name),
            "pass that factor as a plain array whose last axis is summed over, in rows of a multiple of 16 bytes"};
  }
  if (writer->name == reader->name)
    return {fmt::format("{} keeps a part of it for each block, and they are not held on the chip", writer->name),
            inline_it};
  return {fmt::format("{} stores all of it before {} reads it", writer->name, reader->name), inline_it};
}

void warn_of_workspace(const CallEstimate& estimate, std::vector<Warning>& warnings) {
  for (const WorkspaceArray& array : estimate.workspace) {
    if (array.bytes < std::max(least_workspace_bytes, least_workspace_ratio * estimate.argument_bytes)) break;
    auto [cause, advice] = diagnose_workspace(array, estimate.launches);
    warnings.push_back({array.span, array.name,
                        fmt::format("{} of workspace, for {} of arguments", with_prefix(array.bytes, "B"),
                                    with_prefix(estimate.argument_bytes, "B")),
                        cause, advice});
  }
}

std::string source_line(const SourceSpan& span) {
  std::istringstream lines(span.file->text);
  std::string line;
  for (int number = 0; number < span.line; ++number) std::getline(lines, line);
  line.erase(0, line.find_first_not_of(" \t"));
  line.erase(line.find_last_not_of(" \t\r") + 1);
  return line;
}

}  // namespace

std::vector<Warning> find_warnings(const CallEstimate& estimate, const std::vector<RegionReport>& regions,
                                   const Settings& settings, const Target& target) {
  std::vector<Warning> warnings;
  for (const LaunchEstimate& launch : estimate.launches) {
    if (launch.times == 0) continue;
    const RegionReport& region = regions.at(launch.region);
    const RegionWork& work = estimate.regions.at(launch.region);
    if (launch.name != region.title) continue;
    if (!launch.uses_matrix_units)
      warn_of_products(launch, work, settings_for(launch.name, settings), target, warnings);
    warn_of_idleness(launch, region, work, target, warnings);
  }
  warn_of_workspace(estimate, warnings);
  return warnings;
}

std::vector<std::pair<std::string, std::string>> lines_of(const Warning& warning) {
  std::vector<std::pair<std::string, std::string>> lines = {{warning.subject, warning.problem}};
  if (warning.span.file && warning.span.line > 0)
    lines.emplace_back("  at", fmt::format("{}: {}", location(warning.span), source_line(warning.span)));
  lines.emplace_back("  because", warning.cause);
  lines.emplace_back("  instead", warning.advice);
  return lines;
}

}  // namespace warploom
