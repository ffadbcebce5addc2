#include "api/slow_calls.h"

#include <fmt/format.h>

#include <cmath>

#include "api/explain.h"
#include "schedule/nest/costs.h"

namespace warploom {
namespace {

// A call is large if it reaches both.
constexpr double least_large_statements = 1 << 17;
constexpr double least_large_us = 1000;

}  // namespace

void SlowCalls::inspect(const Pipeline& pipeline, const Choice& choice, const Problem& problem) {
  if (!choice.schedule || !is_gpu(*choice.backend.target)) return;
  const double statements = work_in(choice.schedule->kernel.body, problem.sizes);
  if (statements < least_large_statements) return;
  const std::lock_guard lock(mutex_);
  if (!text_.empty() || !inspected_.emplace(choice.key, std::ilogb(statements)).second) return;
  Explanation explanation = {.example = {problem}, .backend = choice.backend, .choice = choice};
  explain_speed(pipeline, explanation);
  if (explanation.warnings.empty() || explanation.estimate->microseconds < least_large_us) return;
  text_ = fmt::format("{} is expected to take {}, against a floor of {}:", pipeline.kernel().name,
                      spell_time(explanation.estimate->microseconds),
                      spell_time(explanation.estimate->floor.microseconds()));
  for (const Warning& warning : explanation.warnings) {
    for (const auto& [label, line] : lines_of(warning)) text_ += fmt::format("\n  {}: {}", label, line);
  }
  waiting_ = true;
}

}  // namespace warploom
