#pragma once

#include "ir/stmt.h"

namespace warploom {

enum class Stage : std::uint8_t { loops, tiles, threads };

enum class Passing : std::uint8_t {
  value,  ///< A read-only scalar: a variable, of the buffer's name and type.
  in,
  inout,
  out,  ///< A result. It starts undefined: the body zeroes what the user's program does not write.
};

struct Parameter {
  Buffer buffer;
  Passing passing = Passing::in;
  SourceSpan span;
  /// The user declared it complex: its last axis holds the two parts, or as a value it is one of two parameters that
  /// do. Only callers need to know, so it is not part of the text.
  bool complex = false;
};

inline bool is_written(const Parameter& parameter) {
  return parameter.passing == Passing::out || parameter.passing == Passing::inout;
}

/// A whole program at any stage. Sizes and unknown strides are `i64` variables that the arguments bind.
struct Kernel {
  std::string name;
  Stage stage = Stage::loops;
  std::string target;  ///< Empty until it is scheduled.
  std::vector<std::string> sizes;
  std::vector<Parameter> parameters;  ///< Results come last.
  Block body;
  std::vector<std::string> faults;  ///< What each code in a `Space::faults` buffer means.
  bool approximate = false;         ///< Functions and `/` may use the hardware's approximations.
  SourceSpan span;
};

}  // namespace warploom
