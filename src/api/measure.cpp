#include "api/measure.h"

#include <fmt/format.h>

#include <atomic>
#include <set>
#include <thread>

#include "api/caller.h"
#include "runtime/cache.h"
#include "runtime/staging.h"
#include "runtime/tuned.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr int tuning_samples = 3;
constexpr double tuning_sample_us = 1'000;
constexpr double patience_us = 1'000'000;  ///< Slow kernels get fewer samples.
constexpr std::int64_t most_calls_per_sample = 500;
constexpr double least_gain = 1.01;  ///< Less than this is noise, and the cost model's choice stays.
constexpr std::size_t finalists = 4;

Backend timed_backend(const Program& program, const Example& example) {
  if (program.options().emulate || program.options().target == "interpreter") {
    throw Error("the emulator and the interpreter are not timed: their speed says nothing of a kernel's");
  }
  return program.pipeline().backend(example.location, Purpose::run);
}

Timing time_plan(const Plan& plan, std::span<const Argument> arguments, int most_samples, double sample_us) {
  Device& device = *plan.executable().device;
  const StreamMemory workspace(device, plan.workspace_bytes(), nullptr);
  device.synchronise(nullptr);
  std::int32_t* fault_flag = thread_fault_flag(device);
  const auto time_calls = [&](std::int64_t calls) {
    const double total = device.time_us([&](Stream stream) {
      for (std::int64_t call = 0; call < calls; ++call) plan.run(arguments, workspace.data(), fault_flag, stream);
    });
    return total / static_cast<double>(calls);
  };
  const double once = std::max(time_calls(1), 0.1);
  const auto calls = std::clamp<std::int64_t>(static_cast<std::int64_t>(sample_us / once), 1, most_calls_per_sample);
  std::vector<double> samples(static_cast<std::size_t>(std::clamp<double>(patience_us / once, 1, most_samples)));
  for (double& sample : samples) sample = time_calls(calls);
  std::ranges::sort(samples);
  return {samples[samples.size() / 2], samples.front(), static_cast<int>(samples.size()), calls};
}

class Tuner {
 public:
  Tuner(const Program& program, const Example& example, const TuneOptions& options, const HostArguments& call)
      : pipeline_(program.pipeline()),
        backend_(timed_backend(program, example)),
        problem_(example.problem),
        options_(options),
        call_(call),
        after_(with_written_copied(program.kernel(), call)),
        scratch_(*backend_.device, program.kernel(), call.arguments, nullptr, Staging::Layouts::exact) {}

  Tuning run() {
    gather();
    compile_all();
    for (std::size_t index = 0; index < entrants_.size(); ++index) {
      attempt(entrants_[index], [&](Entrant& entrant) { check_and_time(entrant); });
      if (!entrants_.front().trial.failure.empty()) throw Error(entrants_.front().trial.failure);
      report("timing", index + 1);
    }
    enter_combination();
    Tuning tuning = {.winner = final_round()};
    for (const Entrant& entrant : entrants_) tuning.trials.push_back(entrant.trial);
    tuning.stored = write_tuned(pipeline_.tuning_entries(backend_, problem_), tuning.trials[tuning.winner].settings);
    return tuning;
  }

 private:
  struct Entrant {
    Trial trial;
    Choice choice;
    std::optional<Plan> plan;
  };

  template <class Action>
  static void attempt(Entrant& entrant, Action action) {
    if (!entrant.trial.failure.empty()) return;
    try {
      action(entrant);
    } catch (const std::exception& error) {
      entrant.trial.failure = error.what();
    }
  }

  void report(const std::string& stage, std::size_t done) const {
    if (options_.progress) options_.progress(stage, done, entrants_.size());
  }

  void gather() {
    std::vector<Settings> all = pipeline_.candidates(backend_, problem_);
    all.insert(all.begin(), pipeline_.options().settings);
    std::set<std::string> keys;
    for (const Settings& settings : all) {
      if (entrants_.size() > options_.most_candidates) break;
      Entrant entrant = {{settings}};
      attempt(entrant, [&](Entrant&) { entrant.choice = pipeline_.choose(backend_, problem_, settings); });
      if (!entrant.trial.failure.empty() || keys.insert(entrant.choice.key).second) {
        entrants_.push_back(std::move(entrant));
      }
    }
  }

  /// This thread works too, and reports between its own compilations.
  void compile_all() {
    std::atomic<std::size_t> next = 0;
    std::atomic<std::size_t> done = 0;
    const auto compile_one = [&] {
      const std::size_t index = next++;
      if (index >= entrants_.size()) return false;
      attempt(entrants_[index],
              [&](Entrant& entrant) { entrant.plan.emplace(pipeline_.plan(entrant.choice, problem_)); });
      ++done;
      return true;
    };
    std::vector<std::jthread> workers;
    while (workers.size() + 1 < std::min<std::size_t>(std::thread::hardware_concurrency(), entrants_.size())) {
      workers.emplace_back([&](const std::stop_token& stop) {
        while (!stop.stop_requested() && compile_one()) {
        }
      });
    }
    do {
      report("compiling", done);
    } while (compile_one());
    for (std::jthread& worker : workers) worker.join();
    report("compiling", done);
  }

  void check_and_time(Entrant& entrant) {
    // What the entrant before left in the results would hide a store that this one misses.
    scratch_.restore(call_.arguments);
    run_and_wait(*entrant.plan, scratch_.arguments(), nullptr);
    scratch_.copy_out(after_.arguments);
    // Most schedules add the terms in the same order, and results that have passed need no second look.
    if (const std::string results = digest_of_results(); !passed_.contains(results)) {
      check_results(entrant.trial.settings);
      passed_.insert(results);
    }
    entrant.trial.us = time_plan(*entrant.plan, scratch_.arguments(), tuning_samples, tuning_sample_us).median_us;
  }

  std::string digest_of_results() const {
    std::string digests;
    for (std::size_t index = 0; index < after_.arguments.size(); ++index) {
      if (!is_written(pipeline_.kernel().parameters[index])) continue;
      const auto& tensor = std::get<Tensor>(after_.arguments[index]);
      const auto [begin, end] = footprint_of(tensor);
      digests += digest({{static_cast<const char*>(tensor.data) + begin, static_cast<std::size_t>(end - begin)}});
    }
    return digests;
  }

  void check_results(const Settings& settings) const {
    CheckOptions options = check_options(settings);
    options.operations /= 8;
    for (const Comparison& comparison :
         check(pipeline_.kernel(), call_.arguments, after_.arguments, problem_.sizes, options)) {
      if (!comparison.passed()) throw Error("wrong result: " + describe(comparison));
    }
  }

  /// Each candidate changes one launch, so each launch's best are also tried together.
  void enter_combination() {
    std::multimap<double, Settings> faster;
    for (const Entrant& entrant : entrants_) {
      const Trial& trial = entrant.trial;
      if (trial.failure.empty() && trial.us < entrants_.front().trial.us) faster.emplace(trial.us, trial.settings);
    }
    const std::optional<Settings> combined = combine_by_launch(pipeline_.options().settings, faster);
    if (!combined) return;
    attempt(entrants_.emplace_back(Entrant{{*combined}}), [&](Entrant& entrant) {
      entrant.choice = pipeline_.choose(backend_, problem_, *combined);
      entrant.plan.emplace(pipeline_.plan(entrant.choice, problem_));
      check_and_time(entrant);
    });
  }

  /// The best few and the cost model's choice are timed again in turns, so that a drifting clock favours none.
  std::size_t final_round() {
    std::vector<std::size_t> order;
    for (std::size_t index = 1; index < entrants_.size(); ++index) {
      if (entrants_[index].trial.failure.empty()) order.push_back(index);
    }
    if (order.empty()) return 0;
    const auto time_of = [&](std::size_t index) { return entrants_[index].trial.us; };
    std::ranges::sort(order, {}, time_of);
    order.resize(std::min(order.size(), finalists));
    order.push_back(0);

    scratch_.restore(call_.arguments);
    std::map<std::size_t, std::vector<double>> times;
    for (int round = 0; round < 3; ++round) {
      for (const std::size_t index : order) {
        times[index].push_back(
            time_plan(*entrants_[index].plan, scratch_.arguments(), tuning_samples, tuning_sample_us).median_us);
      }
    }
    for (auto& [index, samples] : times) {
      std::ranges::sort(samples);
      entrants_[index].trial.us = samples[1];
    }
    const std::size_t best = std::ranges::min(order, {}, time_of);
    return time_of(best) * least_gain < time_of(0) ? best : 0;
  }

  const Pipeline& pipeline_;
  Backend backend_;
  const Problem& problem_;
  const TuneOptions& options_;
  const HostArguments& call_;
  HostArguments after_;
  Staging scratch_;
  std::vector<Entrant> entrants_;
  std::set<std::string> passed_;
};

}  // namespace

Timing time_program(const Program& program, const Example& example, const HostArguments& call) {
  const Pipeline& pipeline = program.pipeline();
  const Backend backend = timed_backend(program, example);
  const Plan plan = pipeline.plan(pipeline.choose(backend, example.problem), example.problem);
  Staging scratch(*backend.device, program.kernel(), call.arguments, nullptr, Staging::Layouts::exact);
  run_and_wait(plan, scratch.arguments(), nullptr);
  return time_plan(plan, scratch.arguments(), 21, 2'000);
}

Tuning tune(const Program& program, const Example& example, const TuneOptions& options, HostArguments call) {
  if (program.kernel().stage != Stage::loops) {
    throw Error(program.kernel().name + " is already scheduled, so there is nothing to tune");
  }
  fill_missing(program.kernel(), example.problem, 0, call);
  return Tuner(program, example, options, call).run();
}

CheckOptions check_options(const Settings& settings) {
  const auto is_set = [&](const char* key, const char* value) {
    return settings.contains(key) && settings.at(key) == value;
  };
  return {.tf32 = is_set("tf32", "on"), .precise = is_set("math", "precise")};
}

}  // namespace warploom
