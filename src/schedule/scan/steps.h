#pragma once

#include "schedule/scan/recurrence.h"

namespace warploom {

/// Writes `next`, the state after one iteration, as a scale, a term and a reset that do not depend on `element`.
std::optional<CarriedState> as_step(const Expr& element, const Expr& next);

/// What a run of iterations does to the states: for each, its term, then its scale and reset if it has them.
using Summary = std::vector<Expr>;

/// The arithmetic of summaries, which is associative but for rounding.
class Summaries {
 public:
  explicit Summaries(std::vector<CarriedState> states) : states_(std::move(states)) {}

  /// Of no iterations.
  Summary identity() const;
  /// Of one iteration.
  Summary step() const;
  /// Of setting each state to its element's value. It must be the first of those that are combined.
  Summary start() const;
  Summary combine(const Summary& first, const Summary& second) const;
  /// The states after a summary that begins with `start`.
  std::vector<Expr> values(const Summary& summary) const;
  /// A stem for the name of each part.
  std::vector<std::string> stems() const;

 private:
  std::vector<CarriedState> states_;
};

/// Whether a summary can overflow while the state does not.
bool may_overflow(const CarriedState& state);

}  // namespace warploom
