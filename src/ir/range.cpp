#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/simplify.h"

namespace warploom {
namespace {

__extension__ using Wide = __int128;

Range whole(Type type) {
  switch (type) {
    case Type::boolean: return {0, 1};
    case Type::u8: return {0, 255};
    case Type::i8: return {-128, 127};
    case Type::u16: return {0, 65535};
    case Type::i16: return {-32768, 32767};
    case Type::u32: return {0, std::numeric_limits<std::uint32_t>::max()};
    case Type::i32: return {std::numeric_limits<std::int32_t>::min(), std::numeric_limits<std::int32_t>::max()};
    default: return {};
  }
}

/// If the bounds leave the type, the value may have wrapped: only powers of two still divide it.
Range within(Type type, Wide low, Wide high, Wide multiple = 1) {
  constexpr Wide largest_multiple = 1 << 30;
  const auto power_of_two = static_cast<std::int64_t>(std::min(multiple & -multiple, largest_multiple));
  Range range = whole(type);
  if (low < range.low || high > range.high || (type == Type::i64 && low == range.low)) {
    range.multiple = power_of_two;
    return range;
  }
  return {static_cast<std::int64_t>(low), static_cast<std::int64_t>(high),
          multiple > largest_multiple ? power_of_two : static_cast<std::int64_t>(multiple)};
}

Wide wide_quotient(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

Range of_product(Type type, const Range& a, const Range& b) {
  const auto [low, high] =
      std::minmax({Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
  return within(type, low, high, Wide{a.multiple} * b.multiple);
}

Range of_quotient(Type type, const Range& a, const Range& b) {
  if (b.low <= 0) return a.low >= 0 && b.low == 0 ? Range{0, a.high} : whole(type);
  const bool exact = b.low == b.high && a.multiple % b.low == 0;
  return within(type, wide_quotient(a.low, a.low < 0 ? b.low : b.high),
                wide_quotient(a.high, a.high < 0 ? b.high : b.low), exact ? a.multiple / b.low : 1);
}

Range of_remainder(Type type, const Range& a, const Range& b) {
  if (b.low < 0) return whole(type);
  const std::int64_t high = std::max<std::int64_t>(b.high - 1, 0);
  return {0, a.low >= 0 ? std::min(a.high, high) : high, std::gcd(a.multiple, b.multiple)};
}

Range of_bits(Op op, Type type, const Range& a, const Range& b) {
  const std::int64_t shared = std::gcd(a.multiple, b.multiple);
  const std::int64_t multiple = shared & -shared;
  if (op == Op::bit_and && (a.low >= 0 || b.low >= 0)) {
    return {0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high), multiple};
  }
  if (a.low < 0 || b.low < 0) return whole(type);
  const auto width = std::bit_width(static_cast<std::uint64_t>(std::max(a.high, b.high)));
  return within(type, 0, (Wide{1} << width) - 1, multiple);
}

Range of_binary(Op op, Type type, Range a, Range b) {
  const std::int64_t shared = std::gcd(a.multiple, b.multiple);
  if (op == Op::udiv || op == Op::umod) {
    a.low = std::max<std::int64_t>(a.low, 0);
    b.low = std::max<std::int64_t>(b.low, 1);
    a.high = std::max(a.high, a.low);
    b.high = std::max(b.high, b.low);
  }
  switch (op) {
    case Op::add: return within(type, Wide{a.low} + b.low, Wide{a.high} + b.high, shared);
    case Op::sub: return within(type, Wide{a.low} - b.high, Wide{a.high} - b.low, shared);
    case Op::mul: return of_product(type, a, b);
    case Op::floor_div:
    case Op::udiv: return of_quotient(type, a, b);
    case Op::floor_mod:
    case Op::umod: return of_remainder(type, a, b);
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high), shared};
    case Op::max: return {std::max(a.low, b.low), std::max(a.high, b.high), shared};
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor: return of_bits(op, type, a, b);
    default: return whole(type);
  }
}

/// The variable that `expr` is, or is a cast of which keeps its value.
const Expr* variable_in(const Expr& expr, const Ranges& ranges) {
  if (expr->op == Op::variable) return &expr;
  if (expr->op != Op::cast || expr->args[0]->op != Op::variable || !is_integer(expr->args[0]->type)) return nullptr;
  const Range before = range_of(expr->args[0], ranges);
  const Range limits = whole(expr->type);
  return before.low >= limits.low && before.high <= limits.high ? expr->args.data() : nullptr;
}

void narrow(const Expr& expr, const Range& known, Ranges& ranges) {
  const Expr* name = variable_in(expr, ranges);
  if (name == nullptr) return;
  const Range old = range_of(*name, ranges);
  const Range range = {std::max(old.low, known.low), std::min(old.high, known.high),
                       std::lcm(old.multiple, known.multiple)};
  if (range.low <= range.high) ranges[(*name)->name] = range;
}

}  // namespace

Range range_of(const Expr& expr, const Ranges& ranges) {
  const Type type = expr->type;
  if (type == Type::u64) return {};  // A range cannot hold its upper half.
  if (const auto value = as_integer(expr)) {
    return within(type, *value, *value, *value < 0 ? -Wide{*value} : Wide{*value});
  }
  if (!is_integer(type)) return whole(type);
  if (expr->op == Op::call && expr->name == "warp_uniform") return range_of(expr->args[0], ranges);
  if (expr->op == Op::variable || (expr->op == Op::call && expr->constants.size() == 1)) {
    // The range of `thread_index<0>()` and its kin is kept under that spelling.
    const auto found = ranges.find(
        expr->op == Op::variable ? expr->name : expr->name + "<" + std::to_string(expr->constants[0]) + ">");
    if (found == ranges.end()) return whole(type);
    Range range = found->second;
    range.low = std::max(range.low, whole(type).low);
    range.high = std::min(range.high, whole(type).high);
    if (range.multiple > 1 && range.low >= 0 && range.high >= range.multiple) {
      range.high -= range.high % range.multiple;
      range.low = std::min(range.high, range.low + (range.multiple - range.low % range.multiple) % range.multiple);
    }
    return range;
  }
  if (expr->op == Op::cast && !is_float(expr->args[0]->type)) {
    const Range inner = range_of(expr->args[0], ranges);
    return within(type, inner.low, inner.high, inner.multiple);
  }
  if (expr->op == Op::select) {
    const Range a = range_of(expr->args[1], ranges);
    const Range b = range_of(expr->args[2], ranges);
    return {std::min(a.low, b.low), std::max(a.high, b.high), std::gcd(a.multiple, b.multiple)};
  }
  if (expr->op == Op::negate) return of_binary(Op::sub, type, {0, 0, 0}, range_of(expr->args[0], ranges));
  if (!is_binary(expr->op)) return whole(type);
  return of_binary(expr->op, type, range_of(expr->args[0], ranges), range_of(expr->args[1], ranges));
}

Range range_of(const For& loop, const Ranges& ranges) {
  const Range begin = range_of(loop.begin, ranges);
  const Range end = range_of(loop.end, ranges);
  const Range step = range_of(loop.step, ranges);
  const std::int64_t multiple = std::gcd(begin.multiple, step.multiple);
  if (step.low >= 0) return {begin.low, std::max(begin.low, end.high - 1), multiple};
  if (step.high < 0 && end.low < begin.high) return {end.low + 1, begin.high, multiple};
  return {std::min(begin.low, end.low), std::max(begin.high, end.high), multiple};
}

void assume(const Expr& condition, Ranges& ranges) {
  for (const Expr& term : conjuncts(condition)) {
    if (!is_comparison(term->op) || term->op == Op::not_equal || !is_integer(term->args[0]->type)) continue;
    const Expr& left = term->args[0];
    const Expr& right = term->args[1];
    const Range a = range_of(left, ranges);
    const Range b = range_of(right, ranges);
    if (term->op != Op::equal) {
      const std::int64_t gap = term->op == Op::less ? 1 : 0;
      narrow(left, {.high = b.high - gap}, ranges);
      if (a.low < Range::unbounded) narrow(right, {.low = a.low + gap}, ranges);
    } else if ((left->op == Op::floor_mod || left->op == Op::umod) && as_integer(right) == 0) {
      const std::int64_t divisor = as_integer(left->args[1]).value_or(0);
      if (divisor > 0 && divisor <= 1 << 16) narrow(left->args[0], {.multiple = divisor}, ranges);
    } else {
      narrow(left, {b.low, b.high}, ranges);
    }
  }
}

}  // namespace warploom
