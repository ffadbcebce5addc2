#pragma once

#include "ir/traverse.h"
#include "schedule/estimate/nest_time.h"
#include "schedule/schedule.h"

namespace warploom {

/// The least time that some work takes on a GPU, at the rates of the target's table.
struct TimeFloor {
  double bytes = 0;  ///< That must move to or from memory.
  double operations = 0;
  double memory_us = 0;
  double arithmetic_us = 0;
  bool depends_on_data = false;

  double microseconds() const { return std::max(memory_us, arithmetic_us); }
};

struct LaunchEstimate {
  std::string name;
  std::int64_t times = 0;
  LaunchTime time;  ///< Of one run.
  std::int64_t block_threads = 1;
  std::size_t region = 0;
  bool uses_matrix_units = false;
  Effects effects;

  double total_us() const { return time.microseconds * static_cast<double>(times); }
};

struct WorkspaceArray {
  std::string name;
  std::string type;  ///< Such as `f32[16, 4096]`.
  double bytes = 0;
  SourceSpan span;
  bool is_temporary = false;  ///< One of the kernel's own; otherwise a schedule added it.
};

struct RegionWork {
  WorkCounts counts;
  TimeFloor floor;  ///< Of one run.
};

/// How long a call is expected to take. A CPU has no model, and gets only the arrays' sizes.
struct CallEstimate {
  std::vector<LaunchEstimate> launches;  ///< In the order of the text.
  std::vector<RegionWork> regions;
  TimeFloor floor;
  double microseconds = 0;  ///< Never below the floor.
  double argument_bytes = 0;
  std::vector<WorkspaceArray> workspace;  ///< Largest first.
};

/// `tiles` is what the schedule gives, `values` binds its sizes and strides, and `times` says how often the host runs
/// each of its launches. The result points into `regions`.
CallEstimate estimate_call(const Schedule& schedule, const std::vector<RegionReport>& regions, const Kernel& tiles,
                           const Integers& values, const std::vector<std::int64_t>& times, const Target& target);

/// Whether the target has a matrix instruction for operands of the type.
bool has_matrix_units_for(const Target& target, Type type);

}  // namespace warploom
