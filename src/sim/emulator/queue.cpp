#include <algorithm>

#include "sim/emulator/machine.h"

namespace warploom::emulator {

Epoch Queue::next(Machine& machine) {
  if (agent_ == 0) agent_ = machine.agents++;
  return {agent_, issued().time + 1};
}

void Queue::wait(int pending) {
  if (std::ssize(groups_) <= pending) return;
  const auto end = groups_.end() - pending;
  awaited_ = *(end - 1);
  groups_.erase(groups_.begin(), end);
  finish_until(awaited_);
}

void Queue::finish_until(Time time) {
  if (time <= finished_) return;
  const auto end = work_.begin() + (time - finished_);
  std::for_each(work_.begin(), end, [](const auto& work) { work(); });
  work_.erase(work_.begin(), end);
  finished_ = time;
}

}  // namespace warploom::emulator
