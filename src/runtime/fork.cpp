#include "runtime/fork.h"

#include <pthread.h>

#include <atomic>
#include <utility>

namespace warploom {
namespace {

/// A fork is the writer. It goes before new readers, or threads that compile in turn could hold it off for ever.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = open_gate;  // NOLINT(misc-non-copyable-objects)
thread_local int delay_depth = 0;
std::atomic<std::uint64_t> fork_count = 0;

// A thread that delays forks itself forks only when a driver starts a helper program, and that child never comes back.
void before_fork() {
  if (delay_depth == 0) pthread_rwlock_wrlock(&fork_gate);
}

void after_fork_in_parent() {
  if (delay_depth == 0) pthread_rwlock_unlock(&fork_gate);
}

void after_fork_in_child() {
  if (delay_depth == 0) fork_gate = open_gate;
  ++fork_count;
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

DelayForks::DelayForks() {
  if (delay_depth++ == 0) pthread_rwlock_rdlock(&fork_gate);
}

DelayForks::~DelayForks() {
  if (--delay_depth == 0) pthread_rwlock_unlock(&fork_gate);
}

AllowForks::AllowForks() : depth_(std::exchange(delay_depth, 0)) {
  if (depth_ > 0) pthread_rwlock_unlock(&fork_gate);
}

AllowForks::~AllowForks() {
  if (depth_ > 0) pthread_rwlock_rdlock(&fork_gate);
  delay_depth = depth_;
}

std::uint64_t fork_generation() { return fork_count.load(std::memory_order_relaxed); }

}  // namespace warploom
