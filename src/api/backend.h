#pragma once

#include <optional>

#include "api/program.h"

namespace warploom {

enum class Purpose : std::uint8_t { inspect, run };

/// What `--target` comes to for arrays in one place.
struct Backend {
  std::optional<Target> target;  ///< Empty for the interpreter.
  Device* device = nullptr;      ///< Null for the interpreter, and for a named GPU target that is only inspected.
};

/// Throws an `Error` if there is no such target, or it cannot be emulated as asked.
void check_target(const ProgramOptions& options);

/// Throws an `Error` that says why, if the target cannot serve arrays at `location`.
Backend resolve_backend(const ProgramOptions& options, Location location, Purpose purpose);

/// Such as `sm_90 on NVIDIA H100 80GB HBM3`.
std::string describe(const Backend& backend);

}  // namespace warploom
