#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <utility>

#include "api/explain.h"
#include "api/measure.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "runtime/cache.h"

namespace warploom::cli {
namespace {

std::string duration(double us) {
  if (us < 1e3) return fmt::format("{:.2f} us", us);
  return us < 1e6 ? fmt::format("{:.3f} ms", us / 1e3) : fmt::format("{:.3f} s", us / 1e6);
}

std::string spell(const Settings& settings) {
  std::vector<std::string> words;
  for (const auto& [key, value] : settings) words.push_back(fmt::format("{}={}", key, value));
  return fmt::format("{}", fmt::join(words, " "));
}

/// A bar on a terminal; elsewhere, a line for each stage.
void show_progress(const std::string& stage, std::size_t done, std::size_t total) {
  if (isatty(STDERR_FILENO) == 0) {
    static std::string last_stage;
    if (std::exchange(last_stage, stage) != stage) fmt::print(stderr, "{} {} schedules\n", stage, total);
    return;
  }
  constexpr std::size_t width = 30;
  fmt::print(stderr, "\r{:9} [{:{}}] {}/{}{}", stage, std::string(width * done / total, '#'), width, done, total,
             done == total ? "\r\033[K" : "");
}

void print_trials(const Tuning& tuning) {
  std::vector<const Trial*> order;
  order.reserve(tuning.trials.size());
  for (const Trial& trial : tuning.trials) order.push_back(&trial);
  std::ranges::sort(order, {}, [](const Trial* trial) { return std::pair(!trial->failure.empty(), trial->us); });
  const Trial& model = tuning.trials.front();
  for (const Trial* trial : order) {
    const std::string name = trial == &model ? "the cost model's choice" : spell(trial->settings);
    if (trial->failure.empty()) {
      fmt::print("{:>11}  {:5.2f}x  {}\n", duration(trial->us), model.us / trial->us, name);
    } else {
      fmt::print("{:>19}  {}: {}\n", "left out", name, trial->failure.substr(0, trial->failure.find('\n')));
    }
  }
}

}  // namespace

int bench_command(const Request& request) {
  const Program program = load_program(request);
  const Inputs inputs = gather_inputs(request, program, {});
  announce(request, program, inputs.example);
  const Timing timing = time_program(program, inputs.example, inputs.call);
  const Work work = work_of(program, inputs.example.problem.sizes);
  const double seconds = std::max(timing.median_us, 1e-3) / 1e6;
  fmt::print("{}: {} a call", program.kernel().name, duration(timing.median_us));
  if (work.counted && work.operations > 0) fmt::print(", {}", with_prefix(work.operations / seconds, "FLOP/s"));
  fmt::print(", {}\n", with_prefix(work.bytes / seconds, "B/s"));
  fmt::print("  median of {} samples of {} calls in a row; the fastest took {}\n", timing.samples,
             timing.calls_per_sample, duration(timing.fastest_us));
  return 0;
}

int tune_command(const Request& request) {
  const Program program = load_program(request);
  const Inputs inputs = gather_inputs(request, program, {});
  announce(request, program, inputs.example);
  const Tuning tuning = tune(program, inputs.example, {request.candidates, show_progress}, inputs.call);
  print_trials(tuning);
  if (!tuning.stored) throw Error(fmt::format("cannot store the winner in {}", cache_folder().string()));
  fmt::print("Later calls with these sizes use {}.\n",
             tuning.winner == 0 ? "the cost model's choice" : spell(tuning.trials[tuning.winner].settings));
  return 0;
}

}  // namespace warploom::cli
