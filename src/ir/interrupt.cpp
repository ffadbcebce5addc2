#include "ir/interrupt.h"

namespace warploom {
namespace {

const InterruptFlag never_set = 0;
thread_local const InterruptFlag* watched_flag = nullptr;

}  // namespace

void watch_interrupt_flag(const InterruptFlag* flag) { watched_flag = flag; }

bool is_interruptible() { return watched_flag != nullptr; }

const InterruptFlag& interrupt_flag() { return watched_flag != nullptr ? *watched_flag : never_set; }

}  // namespace warploom
