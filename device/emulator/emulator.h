// What stands in for a generated source's own prelude when the emulator compiles it. Hundreds of kernels compile
// this, so it includes no standard header and leaves all the work to the library.
#pragma once

// Calls compile faster than copies of their bodies.
#define always_inline

#include "hooks.h"
#include "hopper.h"
#include "primitives.h"

#define __global__ __attribute__((section("warploom_kernels")))
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __grid_constant__

namespace warploom::emulator {

WL_UNWATCHED inline void check_interrupt() { WL_EMULATE.check_interrupt(); }

template <class... Parameters>
struct Launcher {
  template <int... Numbers>
  WL_UNWATCHED static void run(void (*kernel)(Parameters...), void** arguments) {
    kernel(*static_cast<Parameters*>(arguments[Numbers])...);
  }
};

template <class... Parameters>
Launcher<Parameters...> launcher_of(void (*kernel)(Parameters...));

}  // namespace warploom::emulator

/// The emulator starts each thread of a launch here. The rest are the numbers of its arguments.
#define WL_ENTRY(name, kernel, ...)                                                                 \
  extern "C" WL_EXPORTED void name(void** arguments) {                                              \
    decltype(warploom::emulator::launcher_of(wl::kernel))::run<__VA_ARGS__>(wl::kernel, arguments); \
  }
