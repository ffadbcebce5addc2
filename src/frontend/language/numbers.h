#pragma once

#include "ir/error.h"
#include "ir/expr.h"

namespace warploom::frontend {

/// An expression that may still be a bare float literal, which is held as an `f64` until its use gives it a type.
struct Value {
  Expr expr;
  bool literal = false;
  Expr imaginary;  ///< Present in a complex value, whose real part is `expr`. The two have one type.
};

/// The type of an array's elements. A complex one is a pair of `type`.
struct Element {
  Type type = Type::f32;
  bool complex = false;
  bool operator==(const Element&) const = default;
};

constexpr std::string_view storable_types =
    "f64 f32 f16 bf16 f8e4m3 f8e5m2 i64 i32 i16 i8 u64 u32 u16 u8 bool c64 c128";
/// Any type that a value may be cast to.
std::optional<Element> element_named(std::string_view name);
/// Whether an array may be declared with this type.
bool is_storable(std::string_view name);
std::string_view element_name(Element element);

/// The type that a value has once it is read. Unlike in the IR, `u32` and `u64` have arithmetic of their own.
Type widened(Type type);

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
