#include "frontend/language/unsigned.h"

#include <utility>

namespace warploom::frontend {
namespace {

Expr signed_bits(const Expr& value) {
  const Type type = value->type == Type::u32 ? Type::i32 : Type::i64;
  return value->op == Op::cast && value->args[0]->type == type ? value->args[0] : cast(type, value);
}

Expr sign_bit(Type type) { return identity_of(Op::max, type); }

Expr shifted_right(const Expr& bits, const Expr& count) {
  const Expr copies_of_sign = binary(Op::shift_left, binary(Op::shift_right, sign_bit(bits->type), count), 1);
  return binary(Op::bit_and, binary(Op::shift_right, bits, count), binary(Op::bit_xor, copies_of_sign, -1));
}

/// Half of the dividend is not negative, and twice its quotient is short by one at most.
Expr long_quotient(const Expr& a, const Expr& b) {
  const Expr x = signed_bits(a);
  const Expr y = signed_bits(b);
  const Expr half = binary(Op::floor_div, shifted_right(x, constant(Type::i64, 1)), y);
  const Expr guess = select(less(y, 0), constant(Type::i64, 0), binary(Op::shift_left, half, 1));
  const Expr is_short = less_equal(in_signed_order(b), in_signed_order(cast(Type::u64, x - guess * y)));
  return select(equal(y, 0), constant(Type::i64, 0), guess + cast(Type::i64, is_short));
}

}  // namespace

std::optional<Type> unsigned_type(const Expr& a, const Expr& b) {
  if (is_float(a->type) || is_float(b->type)) return std::nullopt;
  if (a->type == Type::u64 || b->type == Type::u64) return Type::u64;
  const auto fits = [](const Expr& value) {
    const auto known = as_integer(value);
    return known ? std::in_range<std::uint32_t>(*known) : is_unsigned(value->type) || value->type == Type::boolean;
  };
  return (a->type == Type::u32 || b->type == Type::u32) && fits(a) && fits(b) ? std::optional(Type::u32) : std::nullopt;
}

Expr in_signed_order(const Expr& value) {
  const Expr bits = signed_bits(value);
  return binary(Op::bit_xor, bits, sign_bit(bits->type));
}

Expr from_signed_order(Type type, const Expr& key) { return cast(type, binary(Op::bit_xor, key, sign_bit(key->type))); }

Expr unsigned_operation(Op op, const Expr& a, const Expr& b) {
  const Type type = a->type;
  const Expr x = signed_bits(a);
  const Expr y = signed_bits(b);
  switch (op) {
    case Op::equal:
    case Op::not_equal: return binary(op, x, y);
    case Op::less:
    case Op::less_equal: return binary(op, in_signed_order(a), in_signed_order(b));
    case Op::min:
    case Op::max: return from_signed_order(type, binary(op, in_signed_order(a), in_signed_order(b)));
    case Op::shift_right: return cast(type, shifted_right(x, y));
    case Op::floor_div: return cast(type, type == Type::u32 ? binary(op, a, b) : long_quotient(a, b));
    case Op::floor_mod:
      if (type == Type::u32) return cast(type, binary(op, a, b));
      return cast(type, select(equal(y, 0), constant(Type::i64, 0), x - long_quotient(a, b) * y));
    default: return cast(type, binary(op, x, y));
  }
}

}  // namespace warploom::frontend
