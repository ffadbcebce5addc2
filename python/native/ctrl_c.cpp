#include "ctrl_c.h"

#include <unistd.h>

#include <csignal>

#include "ir/interrupt.h"

namespace warploom::python {
namespace {

InterruptFlag pressed = 0;
struct sigaction pythons_action = {};

/// Python's handler only notes the signal. The exception comes once the work has stopped.
void on_ctrl_c(int number) {
  pythons_action.sa_handler(number);
  pressed = 1;
}

bool would_raise_keyboard_interrupt() {
  if (gettid() != getpid()) return false;
  // `signal.getsignal` would also try to turn the handler into an enumerator, which takes microseconds.
  static PyObject* signals = nullptr;
  if (signals == nullptr) signals = Object(PyImport_ImportModule("_signal")).release();
  const Object handler = call(attribute(signals, "getsignal"), to_python(std::int64_t{SIGINT}).get());
  return handler.get() == attribute(signals, "default_int_handler").get();
}

void put_back_pythons_action() {
  sigaction(SIGINT, &pythons_action, nullptr);
  watch_interrupt_flag(nullptr);
}

}  // namespace

CtrlC::CtrlC() {
  if (is_interruptible() || !would_raise_keyboard_interrupt()) return;
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  // A child that another thread forked during such work starts with this handler in place.
  if (action.sa_handler != on_ctrl_c) pythons_action = action;
  if ((action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL) return;
  pressed = 0;
  action.sa_handler = on_ctrl_c;
  sigaction(SIGINT, &action, nullptr);
  // Python may have noted one just before.
  if (PyErr_CheckSignals() != 0) {
    put_back_pythons_action();
    throw Raised{};
  }
  watch_interrupt_flag(&pressed);
  installed_ = true;
}

CtrlC::~CtrlC() {
  if (installed_) put_back_pythons_action();
}

}  // namespace warploom::python
