#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "ir/interrupt.h"
#include "runtime/fork.h"

namespace warploom {

/// Values that are slow to make. Threads that want one key wait for a single maker; different keys are made in
/// parallel. A maker that throws, or that a fork leaves behind in the parent, leaves the key for the next caller.
template <class Key, class Value>
class OnceMap {
 public:
  /// The reference lasts as long as the map.
  template <class Make>
  const Value& get(const Key& key, Make make) {
    const DelayForks delay;
    std::unique_lock lock(mutex_);
    Entry& entry = entries_[key];
    while (entry.maker_generation == fork_generation()) {
      lock.unlock();
      pause();
      lock.lock();
    }
    if (entry.value) return *entry.value;
    entry.maker_generation = fork_generation();
    lock.unlock();
    try {
      entry.value.emplace(make());
    } catch (...) {
      lock.lock();
      entry.maker_generation.reset();
      throw;
    }
    lock.lock();
    entry.maker_generation.reset();
    return *entry.value;
  }

 private:
  struct Entry {
    std::optional<std::uint64_t> maker_generation;  ///< Set while a thread makes the value.
    std::optional<Value> value;
  };

  /// A condition variable would count waiters that a forked child does not have.
  static void pause() {
    check_interrupt();
    const AllowForks allow;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace warploom
