#pragma once

#include <map>

#include "ir/expr.h"

namespace warploom {

/// Values of sizes, strides and other integer variables.
using Integers = std::map<std::string, std::int64_t>;

/// A binary operator on integers or booleans of `type`, by the language's rules. Empty for a float-only operator.
std::optional<std::int64_t> apply_to_integers(Op op, Type type, std::int64_t a, std::int64_t b);

/// The value of an integer or boolean expression. Empty if it needs memory, a float or a variable not in `values`.
std::optional<std::int64_t> evaluate(const Expr& expr, const Integers& values);

}  // namespace warploom
