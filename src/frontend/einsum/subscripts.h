#pragma once

#include <map>

#include "frontend/einsum.h"

namespace warploom::frontend {

/// A letter's code, or `first_ellipsis_axis + n` for the `n`th axis of the ellipsis.
using Label = int;
constexpr Label first_ellipsis_axis = 128;
/// An axis of extent 1 that is stretched over its label's range.
constexpr Label broadcast = -1;

/// An einsum with every axis labelled.
struct Equation {
  std::vector<std::vector<Label>> inputs;
  std::vector<Label> output;
  std::map<Label, std::int64_t> extents;  ///< Those that some operand's shape gives.
};

/// Applies NumPy's rules. Throws an `Error` with the reason for whatever they reject.
Equation read_equation(std::string_view subscripts, std::span<const EinsumOperand> operands);

}  // namespace warploom::frontend
