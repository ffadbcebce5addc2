#pragma once

#include <cstdint>
#include <mutex>

namespace warploom {

// A forked child has only the thread that forked. Whatever another thread had locked or half initialised would stay so
// for ever, in this library and in the compilers that it loads. So a fork waits until no thread is in such a state.

/// While one lives, a `fork` on another thread waits. They may nest. The holder must not wait for another thread, or
/// for Python's lock, except under `AllowForks`.
class DelayForks {
 public:
  DelayForks();
  ~DelayForks();
  DelayForks(const DelayForks&) = delete;
  DelayForks& operator=(const DelayForks&) = delete;
};

/// Lifts this thread's `DelayForks` during a wait in which it holds no lock.
class AllowForks {
 public:
  AllowForks();
  ~AllowForks();
  AllowForks(const AllowForks&) = delete;
  AllowForks& operator=(const AllowForks&) = delete;

 private:
  int depth_;
};

/// Holds a mutex, which no forked child will find locked.
class Lock {
 public:
  explicit Lock(std::mutex& mutex) : guard_(mutex) {}

 private:
  DelayForks delay_;
  std::lock_guard<std::mutex> guard_;
};

/// How many forks lie between the original process and this one.
std::uint64_t fork_generation();

}  // namespace warploom
