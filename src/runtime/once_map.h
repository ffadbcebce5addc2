#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace warploom {

/// Values that are slow to make. Threads that want one key wait for a single maker; different keys are made in
/// parallel. A maker that throws leaves the key for the next caller.
template <class Key, class Value>
class OnceMap {
 public:
  /// The reference lasts as long as the map.
  template <class Make>
  const Value& get(const Key& key, Make make) {
    Entry& entry = entry_for(key);
    const std::lock_guard lock(entry.mutex);
    if (!entry.value) entry.value.emplace(make());
    return *entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Value> value;
  };

  Entry& entry_for(const Key& key) {
    const std::lock_guard lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace warploom
