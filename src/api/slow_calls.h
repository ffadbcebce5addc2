#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "api/pipeline.h"

namespace warploom {

/// Finds the first large call of a program on a GPU for which `explain` has warnings. Many threads may use one at once.
class SlowCalls {
 public:
  /// For a call whose sizes are new.
  void inspect(const Pipeline& pipeline, const Choice& choice, const Problem& problem);
  /// The warnings as text, once; otherwise empty.
  std::string take() { return waiting_.load() && waiting_.exchange(false) ? text_ : std::string(); }

 private:
  std::mutex mutex_;
  std::set<std::pair<std::string, int>> inspected_;  ///< Each choice's key, and the logarithm of its work.
  std::string text_;                                 ///< Set at most once.
  std::atomic<bool> waiting_ = false;
};

}  // namespace warploom
