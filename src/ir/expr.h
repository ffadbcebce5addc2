#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"

namespace warploom {

/// Conversions are explicit: the operands of an operator have one type, and arithmetic takes wide types only.
enum class Op : std::uint8_t {
  constant,
  variable,
  load,     ///< `name[args...]`. A subscript is `i32` or `i64`.
  address,  ///< `&name[args...]`, an argument of a primitive. Its type is the element's.
  call,     ///< The device primitive `name<constants...>(args...)`.
  cast,
  bitcast,  ///< The same bits as another type of that size.
  select,   ///< `args[1] if args[0] else args[2]`; only the chosen arm is evaluated. The arms may be narrow.
  fma,      ///< `args[0] * args[1] + args[2]` on floats, rounded once. Every other operation rounds by itself.
  // Two operands.
  add,
  sub,
  mul,
  div,        ///< Floats only.
  floor_div,  ///< `//`. On integers, `x // 0` is 0.
  floor_mod,  ///< `%`. On integers, `x % 0` is 0.
  udiv,       ///< `//` where a pass knows that the dividend is not negative and the divisor is positive.
  umod,       ///< `%` likewise.
  min,
  max,
  pow,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  /// `i64` only. The low half is word `args[1]` of the Philox-4x32-10 stream with the key `args[0]`, and the high half
  /// is word `args[1] ^ 1`.
  philox,
  equal,
  not_equal,
  less,  ///< `>` and `>=` are these two with their operands swapped.
  less_equal,
  logical_and,  ///< Short-circuits, as does `logical_or`.
  logical_or,
  // One operand.
  logical_not,
  negate,
  abs,
  exp,
  exp2,
  expm1,
  log,
  log2,
  log10,
  log1p,
  sqrt,
  rsqrt,
  tanh,
  erf,
  sin,
  cos,
  atan,
  floor,
  ceil,
  round,
  relu,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
};

/// The enumerator's spelling, which is also the language's name for each function.
std::string_view name_of(Op op);
std::optional<Op> op_named(std::string_view name);
inline bool is_binary(Op op) { return op >= Op::add && op <= Op::logical_or; }
inline bool is_unary(Op op) { return op >= Op::logical_not; }
inline bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }

struct ExprNode;

/// An immutable expression, cheap to copy and compared by structure. A default one is absent and tests false.
class Expr {
 public:
  Expr() = default;
  /// An `i32` constant, or `i64` if it needs that. Beside an operand of another type it takes that type.
  Expr(std::int64_t value);  // NOLINT(google-explicit-constructor): lets index arithmetic read as arithmetic.
  explicit Expr(ExprNode node);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  friend bool operator==(const Expr& a, const Expr& b);

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op = Op::constant;
  Type type = Type::none;
  std::vector<Expr> args;
  std::string name;                     ///< Of a variable, a buffer or a primitive.
  std::int64_t integer = 0;             ///< An integer or boolean constant.
  double real = 0;                      ///< A float constant.
  std::vector<std::int64_t> constants;  ///< A primitive's compile-time arguments.
  std::size_t hash = 0;                 ///< Of the structure; filled in by `Expr`.
};

/// A constant of any type; `value` must be representable in it.
Expr constant(Type type, std::int64_t value);
Expr real_constant(Type type, double value);
Expr boolean(bool value);
Expr variable(std::string name, Type type = Type::i64);
Expr load(std::string buffer, Type type, std::vector<Expr> subscripts = {});
Expr address(std::string buffer, Type type, std::vector<Expr> subscripts = {});
Expr call(std::string primitive, Type result, std::vector<Expr> args = {}, std::vector<std::int64_t> constants = {});
/// `value` itself if it has that type already.
Expr cast(Type type, const Expr& value);
Expr bitcast(Type type, const Expr& value);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr unary(Op op, const Expr& operand);
/// Widens the narrower operand, and folds integer and boolean constants, `x + 0`, `x * 1` and their kin.
Expr binary(Op op, const Expr& a, const Expr& b);
/// `a * b + c` in the widest operand's type, rounded once. On integers it is the plain product and sum.
Expr fused_multiply_add(const Expr& a, const Expr& b, const Expr& c);
/// The same node over other operands, unchecked and unfolded.
Expr with_args(const Expr& expr, std::vector<Expr> args);

std::optional<std::int64_t> as_integer(const Expr& expr);
/// What `add`, `mul`, `min` or `max` gives over no terms.
Expr identity_of(Op op, Type type);
/// The terms of `a and b and ...`; none for `true` or an absent expression.
std::vector<Expr> conjuncts(const Expr& condition);
Expr all_of(const std::vector<Expr>& conditions);

inline Expr operator+(const Expr& a, const Expr& b) { return binary(Op::add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Op::sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(Op::mul, a, b); }
inline Expr udiv(const Expr& a, const Expr& b) { return binary(Op::udiv, a, b); }
inline Expr umod(const Expr& a, const Expr& b) { return binary(Op::umod, a, b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return udiv(a + (b - 1), b); }
inline Expr minimum(const Expr& a, const Expr& b) { return binary(Op::min, a, b); }
inline Expr maximum(const Expr& a, const Expr& b) { return binary(Op::max, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return binary(Op::equal, a, b); }
inline Expr less(const Expr& a, const Expr& b) { return binary(Op::less, a, b); }
inline Expr less_equal(const Expr& a, const Expr& b) { return binary(Op::less_equal, a, b); }
inline Expr both(const Expr& a, const Expr& b) { return binary(Op::logical_and, a, b); }

inline std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
inline std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

}  // namespace warploom
