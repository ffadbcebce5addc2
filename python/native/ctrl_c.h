#pragma once

#include "object.h"

namespace warploom::python {

/// While one lives, Ctrl-C makes this thread's compiling and running throw `Interrupted`. It does nothing unless the
/// signal is sure to raise `KeyboardInterrupt` here: on another thread, or under a program's own handler, the work
/// goes on. Make one while holding the interpreter's lock.
class CtrlC {
 public:
  CtrlC();
  ~CtrlC();
  CtrlC(const CtrlC&) = delete;
  CtrlC& operator=(const CtrlC&) = delete;

 private:
  bool installed_ = false;
};

/// As `unlocked`, for work that may be long.
template <class Work>
auto interruptibly(Work work) {
  const CtrlC ctrl_c;
  return unlocked(work);
}

}  // namespace warploom::python
