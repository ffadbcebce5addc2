#include "sim/emulator/clocks.h"

#include <algorithm>

namespace warploom::emulator {
namespace {

void merge(std::vector<Time>& times, const Knowledge& more) {
  if (!more) return;
  if (times.size() < more->size()) times.resize(more->size());
  std::transform(more->begin(), more->end(), times.begin(), times.begin(),
                 [](Time a, Time b) { return std::max(a, b); });
}

}  // namespace

void Release::add(Epoch epoch) {
  if (epoch.time == 0) return;
  if (times_.size() <= epoch.agent) times_.resize(epoch.agent + 1);
  times_[epoch.agent] = std::max(times_[epoch.agent], epoch.time);
}

void Release::add(Clock& clock) {
  if (clock.learned != merged_) {
    merge(times_, clock.learned);
    merged_ = clock.learned;
  }
  for (const Epoch& epoch : clock.own) add(epoch);
  clock.tick();
}

void Acquire::teach(Clock& clock) {
  if (!published_ || clock.learned == after_) return;
  if (clock.learned != before_) {
    std::vector<Time> times = *published_;
    merge(times, clock.learned);
    before_ = clock.learned;
    after_ = std::make_shared<const std::vector<Time>>(std::move(times));
  }
  clock.learned = after_;
}

}  // namespace warploom::emulator
