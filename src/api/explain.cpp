#include "api/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "ir/names.h"
#include "ir/print.h"
#include "ir/traverse.h"
#include "runtime/binding.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

void collect_loops(const Block& block, int depth, std::vector<LoopReport>& loops) {
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr) {
      const std::string step = as_integer(loop->step) == 1 ? "" : " step " + spell(loop->step);
      loops.push_back({depth,
                       fmt::format("for {} in {}..{}{}", loop->index->name, spell(loop->begin), spell(loop->end), step),
                       std::string(spelling(loop->kind)), loop->reason, stmt.span});
    }
    for (const Block* inner : blocks_of(stmt)) collect_loops(*inner, loop != nullptr ? depth + 1 : depth, loops);
  }
}

std::vector<std::string> checks_in(const Kernel& analysed) {
  std::vector<std::string> checks;
  visit(analysed.body, [&](const Stmt& stmt) {
    if (const auto* check = as<Check>(stmt)) checks.push_back("before the launch: " + print(check->condition));
  });
  for (const std::string& fault : analysed.faults)
    checks.push_back("in the kernel: " + fault.substr(0, fault.find('\n')));
  return checks;
}

std::vector<std::string> launches_in(const Kernel& kernel) {
  std::vector<std::string> names;
  visit(kernel.body, [&](const Stmt& stmt) {
    if (const auto* launch = as<Launch>(stmt)) names.push_back(launch->name);
  });
  return names;
}

/// Returns how often the host runs each launch, by name.
std::map<std::string, std::int64_t> add_launches(const Pipeline& pipeline, Explanation& explanation) {
  const Generated& code = pipeline.code(*explanation.choice);
  std::map<std::size_t, LaunchReport> launches;
  const Integers values = bind_placements(*code.threads, pipeline.kernel(), explanation.example.problem);
  explanation.scratch = run_host_program(*code.threads, *code.source, values, [&](const Step& step) {
    const std::string& symbol = code.source->launches.at(step.launch).symbol;
    ++launches.try_emplace(step.launch, LaunchReport{symbol, step.shape}).first->second.times;
  });
  const std::vector<std::string> names = launches_in(*code.threads);
  std::map<std::string, std::int64_t> times;
  for (const auto& [index, launch] : launches) {
    explanation.launches.push_back(launch);
    times[names.at(index)] = launch.times;
  }
  return times;
}

using Row = Table::Row;

std::string lay_out(const Table& table) {
  std::array<std::size_t, 2> widths = {};
  for (const Row& row : table.rows) widths = {std::max(widths[0], row[0].size()), std::max(widths[1], row[1].size())};
  std::string text = fmt::format("\n{}\n", table.title);
  for (const Row& row : table.rows) {
    std::string line = fmt::format("  {:{}}  {}", row[0], widths[0], row[1]);
    if (!row[2].empty()) line += fmt::format("{:{}}  {}", "", widths[1] - row[1].size(), row[2]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

template <class Items, class ToRow>
std::vector<Row> rows_of(const Items& items, ToRow to_row) {
  std::vector<Row> rows;
  rows.reserve(items.size());
  for (const auto& item : items) rows.push_back(to_row(item));
  return rows;
}

std::string dimensions(const std::array<std::uint32_t, 3>& sizes) {
  const std::size_t used = sizes[2] > 1 ? 3 : sizes[1] > 1 ? 2 : 1;
  return fmt::format("{}", fmt::join(sizes.begin(), sizes.begin() + used, "x"));
}

std::string_view words_for(Bottleneck bottleneck) {
  switch (bottleneck) {
    case Bottleneck::launching: return "mostly the cost of a launch";
    case Bottleneck::memory: return "bound by memory";
    case Bottleneck::cache: return "bound by the caches";
    case Bottleneck::instructions: return "bound by instructions";
    case Bottleneck::latency: return "bound by latency";
    case Bottleneck::products: return "by the cost model of products";
  }
  internal_error("unknown bottleneck");
}

std::vector<Row> time_rows(const CallEstimate& estimate, const Target& target) {
  std::vector<Row> rows;
  for (const LaunchEstimate& launch : estimate.launches) {
    if (launch.times == 0) continue;
    std::string note(words_for(launch.time.bottleneck));
    if (launch.times > 1) note = fmt::format("{} x {}, {}", launch.times, spell_time(launch.time.microseconds), note);
    rows.push_back({launch.name, spell_time(launch.total_us()), note});
  }
  if (rows.empty()) return rows;
  const TimeFloor& floor = estimate.floor;
  const double ratio = floor.microseconds() > 0 ? estimate.microseconds / floor.microseconds() : 0;
  rows.push_back({"in all", spell_time(estimate.microseconds),
                  ratio > 0 ? fmt::format("{:.{}f}x the floor", ratio, ratio < 100 ? 1 : 0) : ""});
  rows.push_back(
      {"the floor", spell_time(floor.microseconds()),
       fmt::format("{} take {} at {}, and {} take {}{}", with_prefix(floor.bytes, "B"), spell_time(floor.memory_us),
                   with_prefix(1e6 * target.memory_bytes_per_us, "B/s"), with_prefix(floor.operations, "FLOP"),
                   spell_time(floor.arithmetic_us), floor.depends_on_data ? "; what depends on data is a guess" : "")});
  return rows;
}

}  // namespace

std::vector<std::string> idle_settings(const Pipeline& pipeline, const Example& example) {
  const Settings& settings = pipeline.options().settings;
  const Backend backend = pipeline.backend(example.location, Purpose::inspect);
  std::vector<std::string> idle;
  if (settings.empty() || !backend.target) return idle;
  const auto schedule = pipeline.choose(backend, example.problem, settings).schedule;
  Settings undecided = settings;
  for (const RegionReport& region : report(*schedule)) {
    for (const Decision& decision : region.decisions) {
      std::erase_if(undecided, [&](const auto& setting) {
        const Settings own = settings_for(region.title, {setting});
        return own.contains(decision.key) && own.at(decision.key) == decision.value;
      });
    }
  }
  // Some settings act without being a decision, as `mma=none` does.
  const auto matters = [&](const std::string& key) {
    Settings others = settings;
    others.erase(key);
    try {
      return schedule_key(*pipeline.choose(backend, example.problem, others).schedule) != schedule_key(*schedule);
    } catch (const Error&) {
      return true;
    }
  };
  for (const auto& [key, value] : undecided) {
    if (!matters(key)) idle.push_back(fmt::format("{}={}", key, value));
  }
  return idle;
}

Explanation explain_program(const Program& program, const Example& example) {
  const Pipeline& pipeline = program.pipeline();
  Explanation explanation = {.kernel = &program.kernel(),
                             .example = example,
                             .backend = pipeline.backend(example.location, Purpose::inspect),
                             .fixed = pipeline.fixed_names(),
                             .work = work_of(program, example.problem.sizes)};
  if (!explanation.backend.target) return explanation;
  explanation.choice = pipeline.choose(explanation.backend, example.problem);
  if (explanation.choice->schedule) {
    const Kernel& analysed = pipeline.analysed(example.problem.sizes);
    collect_loops(analysed.body, 0, explanation.loops);
    explanation.checks = checks_in(analysed);
    explanation.idle = idle_settings(pipeline, example);
  }
  explain_speed(pipeline, explanation);
  return explanation;
}

void explain_speed(const Pipeline& pipeline, Explanation& explanation) {
  std::map<std::string, std::int64_t> by_name = add_launches(pipeline, explanation);
  const Choice& choice = *explanation.choice;
  if (!choice.schedule) return;
  const Target& target = *choice.backend.target;
  const Kernel tiles = pipeline.tiles(choice);
  const Integers values = bind_placements(tiles, pipeline.kernel(), explanation.example.problem);
  // Lowering drops the launches that its checks rule out.
  std::vector<std::int64_t> times;
  for (const std::string& name : launches_in(tiles)) times.push_back(by_name[name]);
  explanation.regions = report(*choice.schedule);
  explanation.estimate = estimate_call(*choice.schedule, explanation.regions, tiles, values, times, target);
  explanation.warnings = find_warnings(*explanation.estimate, explanation.regions, pipeline.options().settings, target);
}

std::string title_of(const Explanation& explanation) {
  return fmt::format("{} for {}", explanation.kernel->name, describe(explanation.backend));
}

std::vector<std::string> summary_of(const Explanation& explanation) {
  const Example& example = explanation.example;
  Integers given = example.problem.sizes;
  std::erase_if(given, [&](const auto& entry) { return example.assumed.contains(entry.first); });
  std::vector<std::string> lines;
  if (!given.empty()) lines.push_back("sizes: " + describe(given));
  if (!example.assumed.empty()) lines.push_back("assumed: " + describe(example.assumed));
  if (!explanation.fixed.empty()) lines.push_back(fmt::format("compiled in: {}", fmt::join(explanation.fixed, ", ")));
  if (!explanation.idle.empty()) lines.push_back(fmt::format("no effect here: {}", fmt::join(explanation.idle, ", ")));
  if (const Work& work = explanation.work; work.counted) {
    lines.push_back(fmt::format("work: {} on {}", with_prefix(work.operations, "FLOP"), with_prefix(work.bytes, "B")));
  }
  if (!explanation.choice) lines.emplace_back("the interpreter runs every statement in order, and decides nothing");
  if (explanation.choice && explanation.choice->tuned) lines.emplace_back("tuned: with what `warploom tune` stored");
  return lines;
}

std::vector<Table> tables_of(const Explanation& explanation) {
  std::vector<Table> tables;
  const auto add = [&](const std::string& title, std::vector<Row> rows) {
    if (!rows.empty()) tables.push_back({title, std::move(rows)});
  };
  add("Loops", rows_of(explanation.loops, [](const LoopReport& loop) {
        return Row{std::string(2 * static_cast<std::size_t>(loop.depth), ' ') + loop.header, loop.kind, loop.reason};
      }));
  add("Checked at each call", rows_of(explanation.checks, [](const std::string& check) { return Row{check}; }));
  const auto running = std::ranges::count(explanation.regions, false, &RegionReport::is_spare);
  for (const RegionReport& region : explanation.regions) {
    if (region.is_spare) continue;
    const std::string where = location(region.span);
    const std::string title = where.empty() ? region.title : fmt::format("{} ({})", region.title, where);
    const std::string launch = running > 1 ? region.title + "." : "";
    add(title, rows_of(region.decisions, [&](const Decision& decision) {
          return Row{launch + decision.key + "=" + decision.value, decision.reason};
        }));
    add(title + ": loops",
        rows_of(region.loops, [](const Decision& loop) { return Row{loop.key, loop.value, loop.reason}; }));
  }
  std::vector<Row> launches = rows_of(explanation.launches, [&](const LaunchReport& launch) {
    return Row{launch.name, describe(launch, *explanation.backend.target)};
  });
  if (explanation.scratch.workspace > 0) {
    launches.push_back({"workspace", with_prefix(static_cast<double>(explanation.scratch.workspace), "B")});
  }
  add("Launches", launches);
  if (!explanation.estimate) return tables;
  add("Estimated time", time_rows(*explanation.estimate, *explanation.backend.target));
  add("Workspace by array", rows_of(explanation.estimate->workspace, [](const WorkspaceArray& array) {
        return Row{array.name, with_prefix(array.bytes, "B"), array.type};
      }));
  std::vector<Row> warnings;
  for (const Warning& warning : explanation.warnings) {
    for (const auto& [label, line] : lines_of(warning)) warnings.push_back({label, line});
  }
  add("Warnings", warnings);
  return tables;
}

std::string to_text(const Explanation& explanation) {
  std::string text = title_of(explanation) + '\n';
  for (const std::string& line : summary_of(explanation)) text += fmt::format("  {}\n", line);
  for (const Table& table : tables_of(explanation)) text += lay_out(table);
  return text;
}

std::string describe(const Integers& sizes) {
  std::vector<std::string> parts;
  parts.reserve(sizes.size());
  for (const auto& [name, value] : sizes) parts.push_back(fmt::format("{} = {}", name, value));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string with_prefix(double value, std::string_view unit) {
  constexpr auto prefixes = std::to_array<std::string_view>({"", "k", "M", "G", "T", "P", "E"});
  std::size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;
  return fmt::format("{:.3g} {}{}", value, prefixes.at(prefix), unit);
}

std::string spell_time(double microseconds) {
  if (microseconds < 999.5) return fmt::format("{:.3g} us", std::round(microseconds * 100) / 100);
  return microseconds < 999'500 ? fmt::format("{:.3g} ms", microseconds / 1e3)
                                : fmt::format("{:.2f} s", microseconds / 1e6);
}

std::string describe(const LaunchReport& launch, const Target& target) {
  const LaunchShape& shape = launch.shape;
  std::string text = is_gpu(target)
                         ? fmt::format("{} blocks of {} threads", dimensions(shape.grid), dimensions(shape.block))
                         : "a function call";
  if (shape.cluster > 1) text += fmt::format(", in clusters of {}", shape.cluster);
  if (shape.shared_bytes > 0) text += fmt::format(", {} bytes of shared memory", shape.shared_bytes);
  if (shape.dependent) text += ", may start before the kernel ahead ends";
  if (launch.times > 1) text += fmt::format(", {} times", launch.times);
  return text;
}

}  // namespace warploom
