#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace warploom::emulator {

// Vector clocks, which say what is known to have happened before what. An agent is anything that touches shared
// memory in an order of its own: a thread, or a queue of asynchronous work.

using Agent = std::uint32_t;
using Time = std::uint32_t;

/// A moment of one agent. Time 0 is before everything.
struct Epoch {
  Agent agent = 0;
  Time time = 0;
};

/// A time for each agent. Threads that leave a barrier together share one, which keeps barriers cheap.
using Knowledge = std::shared_ptr<const std::vector<Time>>;

/// What one thread knows to be finished.
struct Clock {
  /// What a thread learns without other threads.
  enum Own : std::uint8_t { itself, async_copies, bulk_stores, wgmmas, previous_kernel, own_count };

  Knowledge learned;
  std::array<Epoch, own_count> own = {};

  Epoch now() const { return own[itself]; }
  void tick() { ++own[itself].time; }

  Time time_of(Agent agent) const {
    Time time = learned && agent < learned->size() ? (*learned)[agent] : 0;
    for (const Epoch& epoch : own) {
      if (epoch.agent == agent && epoch.time > time) time = epoch.time;
    }
    return time;
  }
  bool knows(Epoch epoch) const { return time_of(epoch.agent) >= epoch.time; }
};

/// Gathers what the threads that arrive at a barrier know.
class Release {
 public:
  /// Also starts the thread's next epoch.
  void add(Clock& clock);
  void add(Epoch epoch);
  Knowledge publish() const { return std::make_shared<const std::vector<Time>>(times_); }

 private:
  std::vector<Time> times_;
  Knowledge merged_;  ///< The last one that was added.
};

/// Hands what a barrier has published to threads that may know more.
class Acquire {
 public:
  Acquire() = default;
  explicit Acquire(Knowledge published) : published_(std::move(published)), after_(published_) {}
  void teach(Clock& clock);

 private:
  Knowledge published_;
  Knowledge before_;  ///< The last thread's knowledge, and what it became.
  Knowledge after_;
};

}  // namespace warploom::emulator
