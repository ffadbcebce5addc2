#pragma once

#include "ir/expr.h"

namespace warploom::frontend {

// The IR only stores and converts `u32` and `u64`. Their arithmetic is spelled out on the signed type of the same bits.

inline bool has_unsigned_arithmetic(Type type) { return type == Type::u32 || type == Type::u64; }

/// `u32` or `u64`, if an operator on these two works in that type.
std::optional<Type> unsigned_type(const Expr& a, const Expr& b);
/// On two operands of one such type. A division of `u64` mentions each of them several times.
Expr unsigned_operation(Op op, const Expr& a, const Expr& b);
/// A signed integer that is ordered as the unsigned `value` is, and the way back.
Expr in_signed_order(const Expr& value);
Expr from_signed_order(Type type, const Expr& key);

}  // namespace warploom::frontend
