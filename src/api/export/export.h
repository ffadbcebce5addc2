#pragma once

#include "api/program.h"

namespace warploom {

/// Two files that build with the vendor's compiler alone.
struct Exported {
  std::string source;  ///< The kernels and their launcher.
  std::string header;  ///< C: `NAME_launch`, `NAME_scratch_needed` and `NAME_fault_message`.
};

/// The code for `example`, which also serves every other call that shares its facts, and refuses the rest.
Exported export_program(const Program& program, const Example& example, const std::string& name);

}  // namespace warploom
