#pragma once

#include "ir/error.h"
#include "ir/expr.h"

namespace warploom::frontend {

/// An expression that may still be a bare float literal, which is held as an `f64` until its use gives it a type.
struct Value {
  Expr expr;
  bool literal = false;
};

/// The type that arithmetic on `type` is carried in; a `bool` counts as an `i32`.
Type carried(Type type);
/// `value` as a store or a cast leaves it.
Expr convert(Type type, const Value& value);

/// The language's rules for the types of literals, operators and functions. Every conversion becomes a cast.
class Numbers {
 public:
  /// `real` is the type of a float literal on its own, and of a float function of integers.
  explicit Numbers(Type real) : real_(real) {}

  /// The value where nothing else gives it a type.
  Expr alone(const Value& value) const;
  /// The value as an operand whose partner has the type `other`.
  Expr beside(const Value& value, Type other) const;
  Value apply(Op op, const Value& operand) const;
  Expr apply(Op op, const Value& a, const Value& b, const SourceSpan& span) const;
  Expr choose(const Expr& condition, const Value& then, const Value& otherwise) const;

 private:
  /// Both operands, with their literals typed.
  std::pair<Expr, Expr> settle(const Value& a, const Value& b) const;

  Type real_;
};

}  // namespace warploom::frontend
