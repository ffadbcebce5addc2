#pragma once

#include "api/pipeline.h"
#include "api/warnings.h"
#include "api/work.h"

namespace warploom {

struct LoopReport {
  int depth = 0;
  std::string header;  ///< `for k in 0..K`
  std::string kind;
  std::string reason;
  SourceSpan span;
};

struct LaunchReport {
  std::string name;
  LaunchShape shape;
  std::int64_t times = 0;
};

/// All that `explain` shows, as text or as a page.
struct Explanation {
  const Kernel* kernel = nullptr;
  Example example;
  Backend backend;
  std::vector<std::string> fixed;  ///< Sizes that are compiled in.
  Work work;
  std::vector<LoopReport> loops;
  std::vector<std::string> checks;  ///< What is checked at each call, for want of a proof.
  std::optional<Choice> choice;     ///< Empty for the interpreter, like all that follows.
  std::vector<RegionReport> regions;
  std::vector<std::string> idle;  ///< See `idle_settings`.
  std::vector<LaunchReport> launches;
  ScratchBytes scratch;
  std::optional<CallEstimate> estimate;  ///< Empty if the kernel came already scheduled. It points into `regions`.
  std::vector<Warning> warnings;
};

/// The settings that nothing in this call's schedule depends on, each as `key=value`.
std::vector<std::string> idle_settings(const Pipeline& pipeline, const Example& example);

/// The program must outlive the result.
Explanation explain_program(const Program& program, const Example& example);
/// Adds the regions, the launches, the estimate and the warnings to an explanation that has its example and choice.
void explain_speed(const Pipeline& pipeline, Explanation& explanation);

struct Table {
  using Row = std::array<std::string, 3>;  ///< Cells that are not needed are empty.
  std::string title;
  std::vector<Row> rows;
};

// The words, which the text and the page share.
std::string title_of(const Explanation& explanation);
std::vector<std::string> summary_of(const Explanation& explanation);
std::vector<Table> tables_of(const Explanation& explanation);

std::string to_text(const Explanation& explanation);

/// `M = 1024, N = 64`
std::string describe(const Integers& sizes);
/// Three digits and a prefix, such as `137 GFLOP`.
std::string with_prefix(double value, std::string_view unit);
/// Three digits, such as `88.4 us` or `1.36 ms`.
std::string spell_time(double microseconds);
/// `132 blocks of 384 threads, 32768 bytes of shared memory`
std::string describe(const LaunchReport& launch, const Target& target);

}  // namespace warploom
