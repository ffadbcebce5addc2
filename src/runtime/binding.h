#pragma once

#include <span>

#include "common/problem.h"
#include "ir/evaluate.h"
#include "ir/kernel.h"
#include "runtime/tensor.h"

namespace warploom {

// From a call's arguments to the variables of a kernel. Each throws an `Error` that names the argument at fault.

/// The value of every size and integer scalar, after checking the arguments' number, types and shapes.
/// A result may be left out. `given` supplies sizes that no shape binds, and must agree with those that do.
Integers bind_sizes(const Kernel& kernel, std::span<const Argument> arguments, const Integers& given);

/// The same where any argument may be left out, and any size may stay unknown.
Integers bind_known_sizes(const Kernel& kernel, std::span<const Argument> arguments, const Integers& given);

/// Throws unless each name in `given` is a size, with a value that is not negative, or an integer scalar.
void check_size_names(const Kernel& kernel, const Integers& given);

/// For messages: without the mark that gives a lone literal its type in printed IR.
std::string spell(const Expr& expr);
/// `[M, 3]`
std::string describe(const std::vector<Expr>& extents);

Extents shape_of(const Buffer& buffer, const Integers& values);

/// Where the arrays are, all of them; the host if there are none.
Location location_of(const Kernel& kernel, std::span<const Argument> arguments);

/// The numbers that a schedule is chosen for.
Problem problem_of(const Kernel& kernel, std::span<const Argument> arguments, const Integers& values);

/// Holds a problem to the shapes, strides and alignment that a scheduled kernel states, and returns its sizes with the
/// stride variables added.
Integers bind_placements(const Kernel& scheduled, const Kernel& original, const Problem& problem);

}  // namespace warploom
