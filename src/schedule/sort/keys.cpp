#include <bit>

#include "common/loops.h"
#include "schedule/sort/sort.h"

namespace warploom {
namespace {

/// The low bits of an `f32` that are zero in every value of the type.
int unused_bits(Type type) {
  switch (type) {
    case Type::f8e4m3:
    case Type::f8e5m2:
    case Type::bf16: return 16;
    case Type::f16:
    case Type::tf32: return 13;
    default: return 0;
  }
}

Expr without_signs(const Expr& key) {
  const Expr inner = unwidened(key);
  return inner->op == Op::negate || inner->op == Op::abs ? without_signs(inner->args[0]) : inner;
}

}  // namespace

Expr ordered_integer(const Expr& key) {
  if (!is_float(key->type)) return key;
  const Expr narrowest = unwidened(key)->type == Type::f64 ? key : cast(Type::f32, unwidened(key));
  return call("ordered_bits", narrowest->type == Type::f64 ? Type::i64 : Type::i32, {narrowest});
}

KeyBits key_bits(const Expr& key, const Ranges& ranges) {
  const Expr number = ordered_integer(key);
  const int all = 8 * bytes_of(number->type);
  const Range range = range_of(number, ranges);
  const auto width =
      static_cast<int>(std::bit_width(static_cast<std::uint64_t>(range.high) - static_cast<std::uint64_t>(range.low)));
  if (width < all) return {cast(width < 32 ? Type::i32 : Type::i64, number - range.low), width};
  const int unused = is_float(key->type) && all == 32 ? unused_bits(without_signs(key)->type) : 0;
  const Expr bits = binary(Op::bit_xor, number, identity_of(Op::max, number->type));
  return {unused == 0 ? bits : binary(Op::shift_right, bits, unused), all - unused};
}

Block sort_by_digits(const Sort& sort, const Ranges& ranges, Names& names) {
  constexpr int digit_bits = 8;
  constexpr int digits = 1 << digit_bits;
  const auto [bits, width] = key_bits(sort.key, ranges);
  const Expr& i = sort.index;
  const Expr pass = variable(names.fresh("pass"));
  const Expr digit = variable(names.fresh("digit"));
  const std::string keys = names.fresh("keys");
  const std::string indices = names.fresh("indices");
  const std::string places = names.fresh("places");
  const auto key_in = [&, type = bits->type](const Expr& side, const Expr& at) {
    return load(keys, type, {umod(side, 2), at});
  };
  const auto index_in = [&](const Expr& side, const Expr& at) { return load(indices, Type::i64, {umod(side, 2), at}); };
  const auto place_of = [&](const Expr& at) { return load(places, Type::i64, {at}); };
  const auto in_order = [](const Expr& index, const Expr& count, Block body) {
    Stmt loop = across(Level::none, index, count, std::move(body), LoopKind::sequential);
    as<For>(loop)->reason = "it is part of a radix sort";
    return loop;
  };
  const Expr key = cast(Type::i64, key_in(pass, i));
  const Stmt find_digit = let(digit, binary(Op::bit_and, binary(Op::shift_right, key, pass * digit_bits), digits - 1));
  const Expr place = variable(names.fresh("place"));
  const Block one_pass = {across(Level::none, digit, digits + 1, {assign(place_of(digit), 0)}),
                          in_order(i, sort.extent, {find_digit, assign(place_of(digit + 1), 1, Op::add)}),
                          in_order(digit, digits, {assign(place_of(digit + 1), place_of(digit), Op::add)}),
                          in_order(i, sort.extent,
                                   {find_digit, let(place, place_of(digit)), assign(place_of(digit), place + 1),
                                    assign(key_in(pass + 1, place), key_in(pass, i)),
                                    assign(index_in(pass + 1, place), index_in(pass, i))})};
  const std::int64_t passes = divide_up(width, digit_bits);
  const Expr last = constant(Type::i64, passes);
  const Expr zero = constant(Type::i64, 0);
  const Expr two = constant(Type::i64, 2);
  return {declare(keys, bits->type, {two, sort.extent}),
          declare(indices, Type::i64, {two, sort.extent}),
          declare(places, Type::i64, {constant(Type::i64, digits + 1)}),
          across(Level::none, i, sort.extent, {assign(key_in(zero, i), bits), assign(index_in(zero, i), i)}),
          in_order(pass, passes, one_pass),
          across(Level::none, place, sort.limit,
                 {assign(sort.target_at(place), substitute(sort.value, {{i->name, index_in(last, place)}}))})};
}

}  // namespace warploom
