#include "common/decoding.h"

#include <bit>
#include <cmath>

#include "ir/linear.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Takes off the casts that cannot change a value which `type` holds exactly.
Expr without_casts(Expr expr, Type type) {
  while (expr->op == Op::cast && (expr->type == type || expr->type == Type::f32)) expr = Expr(expr->args[0]);
  return expr;
}

/// Writes out the mask that a byte's upper field does without.
Expr with_mask(const Expr& node) {
  const bool is_upper_field =
      node->op == Op::shift_right && node->args[0]->op == Op::cast && node->args[0]->args[0]->type == Type::u8;
  const std::int64_t shift = is_upper_field ? as_integer(node->args[1]).value_or(0) : 0;
  return shift > 0 && shift < 8 ? binary(Op::bit_and, node, 0xFF >> shift) : node;
}

std::optional<Decoding> field_in(Expr term, const Ranges& ranges) {
  if (term->op == Op::cast && term->args[0]->type == Type::i8)
    return Decoding{binary(Op::bit_xor, term, 0x80), 0, 8, -0x80};
  std::int64_t mask = range_of(term, ranges).low >= 0 ? range_of(term, ranges).high : 0;
  for (std::int64_t kept = -1; term->op == Op::bit_and && as_integer(term->args[1]);) {
    mask = kept &= term->args[1]->integer;
    term = Expr(term->args[0]);
  }
  if (mask < 1 || mask > 0xFF || term->type != Type::i32) return std::nullopt;
  const int bits = static_cast<int>(std::bit_width(static_cast<unsigned>(mask)));
  const bool shifts = term->op == Op::shift_right;
  const Range shift = shifts ? range_of(term->args[1], ranges) : Range{0, 0};
  const bool is_aligned = shift.low >= 0 && shift.high + bits <= 32 && (shift.high == 0 || shift.multiple % bits == 0);
  if (mask != (1 << bits) - 1 || 8 % bits != 0 || !is_aligned) return std::nullopt;
  return Decoding{shifts ? term->args[0] : term, shifts ? cast(Type::i32, term->args[1]) : Expr(0), bits, 0};
}

/// Differences of small whole numbers are the same in floats.
Expr as_whole_number(const Expr& expr, Type type, const Ranges& ranges) {
  constexpr std::int64_t small = 256;
  const Expr own = without_casts(expr, type);
  if (own->op == Op::constant && is_float(own->type))
    return std::abs(own->real) <= small && std::trunc(own->real) == own->real ? Expr(static_cast<int>(own->real))
                                                                              : Expr();
  Expr whole = is_integer(own->type) ? cast(Type::i32, own) : Expr();
  if (is_float(own->type) && (own->op == Op::add || own->op == Op::sub)) {
    const Expr first = as_whole_number(own->args[0], type, ranges);
    const Expr second = as_whole_number(own->args[1], type, ranges);
    if (first && second) whole = binary(own->op, first, second);
  }
  if (!whole) return {};
  const Range range = range_of(is_integer(own->type) ? own : whole, ranges);
  return range.low >= -small && range.high <= small ? whole : Expr();
}

std::optional<Decoding> exact_decoding(const Expr& expr, Type type, const Ranges& ranges) {
  const Expr own = without_casts(expr, type);
  if (own->type == Type::f8e4m3 || own->type == Type::f8e5m2) return Decoding{own};
  const Expr whole = as_whole_number(rewrite(own, with_mask), type, ranges);
  Linear sum = whole ? linear_form(whole) : Linear();
  for (auto term = sum.terms.begin(); term != sum.terms.end(); ++term) {
    std::optional<Decoding> field =
        term->coefficient == 1 ? field_in(cast(Type::i32, term->factor), ranges) : std::nullopt;
    if (!field) continue;
    sum.terms.erase(term);
    field->addend = field->addend + to_expr(sum, Type::i32);
    // The field joins the low bits of 128 in a `bf16`, and the addend must take that off again.
    const Range range = range_of(field->addend, ranges);
    return type == Type::f16 || (field->bits < 8 && range.low >= -128) ? field : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Decoding> decoding_of(const Expr& value, const Ranges& ranges) {
  const Type type = value->type;
  if ((type != Type::f16 && type != Type::bf16) || value->op != Op::cast) return std::nullopt;
  const Expr product = without_casts(value, type);
  if (product->op != Op::mul || product->type != Type::f32) return exact_decoding(value, type, ranges);
  for (std::size_t side = 0; side < 2; ++side) {
    const Expr& scale = product->args[1 - side];
    std::optional<Decoding> decoding = exact_decoding(product->args[side], type, ranges);
    if (!decoding || scale->op != Op::cast || scale->args[0]->type != type) continue;
    decoding->scale = scale->args[0];
    return decoding;
  }
  return std::nullopt;
}

}  // namespace warploom
