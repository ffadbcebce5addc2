#pragma once

#include <functional>

#include "api/example.h"
#include "api/pipeline.h"
#include "sim/check.h"

namespace warploom {

// Timing and tuning. Both work on scratch copies, laid out as the arguments are, and leave the arguments alone.

struct Timing {
  double median_us = 0;
  double fastest_us = 0;
  int samples = 0;
  std::int64_t calls_per_sample = 0;
};

/// The device's time for one call among many in a row, with the data already there. `call` holds every argument.
Timing time_program(const Program& program, const Example& example, const HostArguments& call);

struct Trial {
  Settings settings;
  double us = 0;
  std::string failure;  ///< Why it was not timed: it is refused, fails to compile, or gives a wrong result.
};

struct Tuning {
  std::vector<Trial> trials;  ///< The cost model's own choice comes first; no two give the same code.
  std::size_t winner = 0;
  bool stored = false;  ///< False if the cache cannot be written, so that only this process uses the winner.
};

struct TuneOptions {
  std::size_t most_candidates = 48;
  /// Called on the caller's thread as trials are compiled (`stage` is "compiling") and timed ("timing"). It may throw.
  std::function<void(const std::string& stage, std::size_t done, std::size_t total)> progress;
};

/// Compiles the candidates in parallel, checks and times each, and stores the fastest for later calls like `example`.
/// Arguments that `call` lacks are seeded random data.
Tuning tune(const Program& program, const Example& example, const TuneOptions& options = {}, HostArguments call = {});

/// How to `check` a program's results.
CheckOptions check_options(const Settings& settings);

}  // namespace warploom
