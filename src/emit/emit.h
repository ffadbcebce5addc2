#pragma once

#include "ir/kernel.h"
#include "target/target.h"

namespace warploom {

/// One argument of a launch: a pointer to a buffer, or a variable (a scalar or a tensor map) by value.
struct LaunchArgument {
  std::string name;
  Type type = Type::none;
  bool is_buffer = false;
  bool is_written = false;
};

struct LaunchSignature {
  std::string symbol;  ///< `extern "C"`. On a CPU it takes one `void**`, holding the address of each argument.
  std::vector<LaunchArgument> arguments;
};

struct Source {
  std::string text;                       ///< Self-contained CUDA, HIP or C++.
  std::vector<LaunchSignature> launches;  ///< One for each `Launch`, in the order that `visit` meets them.
  std::vector<std::string> primitives;    ///< Those that the launches call, sorted.
};

/// Prints the launches of a Threads kernel.
Source emit(const Kernel& threads, const Target& target);

}  // namespace warploom
