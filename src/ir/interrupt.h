#pragma once

#include <atomic>
#include <exception>

namespace warploom {

/// Asks a thread to stop compiling or running, by turning nonzero. A signal handler may set it.
using InterruptFlag = std::atomic<int>;

/// Not an `Error`, so that nothing takes it for a refusal and tries another way.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

/// From now on this thread's long work watches `flag`, or nothing if that is null.
void watch_interrupt_flag(const InterruptFlag* flag);
bool is_interruptible();
/// The flag that this thread watches, or one that is never set.
const InterruptFlag& interrupt_flag();

inline void check_interrupt(const InterruptFlag& flag = interrupt_flag()) {
  if (flag.load(std::memory_order_relaxed) != 0) throw Interrupted();
}

}  // namespace warploom
