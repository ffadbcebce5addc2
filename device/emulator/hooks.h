// The source is compiled with the compiler's thread, bounds and division checks, but without their libraries.
// These take the libraries' place, so the emulator sees each load and store before it happens.
#pragma once

#include "calls.h"

#define WL_UNWATCHED __attribute__((no_sanitize("thread", "undefined")))
#define WL_EXPORTED __attribute__((visibility("default")))
#define WL_EMULATE (*warploom_plug.calls)

extern "C" {

// The linker defines these two.
extern const char __start_warploom_kernels[] __attribute__((weak));
extern const char __stop_warploom_kernels[] __attribute__((weak));
WL_EXPORTED warploom::emulator::Plug warploom_plug = {nullptr, __start_warploom_kernels, __stop_warploom_kernels};

#define WL_HOOKS(use, size) \
  WL_UNWATCHED void __tsan_##use##size(void* at) { WL_EMULATE.access(at, size, size, warploom::emulator::Use::use); }
#define WL_HOOKS_FOR(use)                                          \
  WL_HOOKS(use, 1)                                                 \
  WL_HOOKS(use, 2)                                                 \
  WL_HOOKS(use, 4)                                                 \
  WL_HOOKS(use, 8)                                                 \
  WL_HOOKS(use, 16)                                                \
  WL_UNWATCHED void __tsan_##use##_range(void* at, long bytes) {   \
    WL_EMULATE.access(at, bytes, 1, warploom::emulator::Use::use); \
  }
WL_HOOKS_FOR(read)
WL_HOOKS_FOR(write)

WL_UNWATCHED void __tsan_init() {}

#ifdef __clang__
// Clang copies structs, which narrow floats are, through these.
WL_UNWATCHED void* __tsan_memcpy(void* to, const void* from, unsigned long bytes) {
  WL_EMULATE.access(from, bytes, bytes <= 4 ? bytes : 1, warploom::emulator::Use::read);
  WL_EMULATE.access(to, bytes, bytes <= 4 ? bytes : 1, warploom::emulator::Use::write);
  for (unsigned long i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}
WL_UNWATCHED void* __tsan_memset(void* to, int value, unsigned long bytes) {
  WL_EMULATE.access(to, bytes, 1, warploom::emulator::Use::write);
  for (unsigned long i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = char(value);
  return to;
}
WL_UNWATCHED void __tsan_func_entry(void*) {}
WL_UNWATCHED void __tsan_func_exit() {}
#endif

WL_UNWATCHED void __ubsan_handle_out_of_bounds(void*, void*) {
  WL_EMULATE.refuse("out of bounds", "indexes past an array of registers");
}
WL_UNWATCHED void __ubsan_handle_divrem_overflow(void*, void*, void*) {
  WL_EMULATE.refuse("invalid operation", "divides an integer by zero");
}
}
