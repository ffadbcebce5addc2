#pragma once

#include "schedule/estimate/estimate.h"

namespace warploom {

/// Something that makes a call much slower, or its workspace much larger, than it need be.
struct Warning {
  SourceSpan span;
  std::string subject;  ///< A launch or an array.
  std::string problem;
  std::string cause;
  std::string advice;
};

/// Products that miss the matrix units, launches that leave most of the GPU idle, and workspace that is far larger than
/// the arguments.
std::vector<Warning> find_warnings(const CallEstimate& estimate, const std::vector<RegionReport>& regions,
                                   const Settings& settings, const Target& target);

/// The problem, the source line, the cause and the advice, each beside its label.
std::vector<std::pair<std::string, std::string>> lines_of(const Warning& warning);

}  // namespace warploom
