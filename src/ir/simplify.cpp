#include "ir/simplify.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/linear.h"
#include "ir/primitives.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool is_index_type(Type type) { return type == Type::i32 || type == Type::i64; }

bool has_effect(const Expr& expr) {
  return contains(expr, [](const Expr& node) {
    const Primitive* primitive = node->op == Op::call ? find_primitive(node->name) : nullptr;
    return node->op == Op::call && (primitive == nullptr || !primitive->pure);
  });
}

/// Of the form as a mathematical sum, which does not wrap.
std::pair<long double, long double> bounds_of(const Linear& form, const Ranges& ranges) {
  auto low = static_cast<long double>(form.constant);
  long double high = low;
  for (const Linear::Term& term : form.terms) {
    const Range range = range_of(term.factor, ranges);
    const auto scale = static_cast<long double>(term.coefficient);
    low += std::min(scale * range.low, scale * range.high);
    high += std::max(scale * range.low, scale * range.high);
  }
  return {low, high};
}

bool fits(const Linear& form, Type type, const Ranges& ranges) {
  const auto [low, high] = bounds_of(form, ranges);
  const long double limit = type == Type::i32 ? 0x1p31L : 0x1p62L;
  return low >= -limit && high < limit;
}

/// `base / divisor % size`; a size of 0 stands for no remainder.
struct DigitOf {
  Expr base;
  std::int64_t divisor = 1;
  std::int64_t size = 0;
};

DigitOf as_digit(const Expr& expr) {
  DigitOf digit{expr};
  const auto peel = [&](Op op, std::int64_t& operand) {
    if (digit.base->op != op || as_integer(digit.base->args[1]).value_or(0) <= 0) return;
    operand = digit.base->args[1]->integer;
    digit.base = Expr(digit.base->args[0]);
  };
  peel(Op::umod, digit.size);
  peel(Op::udiv, digit.divisor);
  return digit;
}

/// `x / 4 % 8 * 4 + x % 4` is `x % 32`.
bool join_two_digits(Linear& form) {
  constexpr std::int64_t small = 1 << 20;
  for (Linear::Term& low : form.terms) {
    const DigitOf a = as_digit(low.factor);
    if (a.size == 0 || a.size > small || a.divisor > small || low.coefficient > small || low.coefficient < 0) continue;
    for (auto high = form.terms.begin(); high != form.terms.end(); ++high) {
      const DigitOf b = as_digit(high->factor);
      if (b.size > small || b.divisor != a.divisor * a.size || high->coefficient != low.coefficient * a.size) continue;
      if (&*high == &low || b.base != a.base) continue;
      const Expr quotient = udiv(a.base, a.divisor);
      low.factor = b.size == 0 ? quotient : umod(quotient, a.size * b.size);
      form.terms.erase(high);
      return true;
    }
  }
  return false;
}

Expr simplify_sum(const Expr& expr, const Ranges& ranges) {
  Linear form = linear_form(expr);
  return join_two_digits(form) ? simplify(to_expr(form, expr->type), ranges) : to_expr(form, expr->type);
}

/// Splits `form` as `first * divisor + second`, moving whole terms.
std::pair<Linear, Linear> split_multiples(const Linear& form, std::int64_t divisor) {
  const std::int64_t remainder = (form.constant % divisor + divisor) % divisor;
  std::pair<Linear, Linear> parts = {{.constant = (form.constant - remainder) / divisor}, {.constant = remainder}};
  for (const Linear::Term& term : form.terms) {
    if (term.coefficient % divisor == 0) {
      parts.first.terms.push_back({term.factor, term.coefficient / divisor});
    } else {
      parts.second.terms.push_back(term);
    }
  }
  return parts;
}

Expr divide(bool remainder, const Expr& value, std::int64_t divisor, const Ranges& ranges);

/// With `0 <= r < g` and `g` dividing `c`, `(a * g + r) / c` is `a / (c / g)`: `r` never carries.
Expr divide_without_carry(bool remainder, const Expr& value, std::int64_t divisor, const Ranges& ranges) {
  const Linear form = linear_form(value);
  for (const Linear::Term& term : form.terms) {
    const std::int64_t unit = std::gcd(term.coefficient, divisor);
    if (unit == 1) continue;
    const auto [whole, rest] = split_multiples(form, unit);
    const Expr low = to_expr(rest, value->type);
    const Range range = range_of(low, ranges);
    if (range.low < 0 || range.high >= unit || !fits(rest, value->type, ranges)) continue;
    const Expr high = divide(remainder, to_expr(whole, value->type), divisor / unit, ranges);
    return remainder ? simplify_sum(high * unit + low, ranges) : high;
  }
  return {};
}

/// The floor quotient, or the remainder, by a positive constant.
Expr divide(bool remainder, const Expr& value, std::int64_t divisor, const Ranges& ranges) {
  const Type type = value->type;
  const Range range = range_of(value, ranges);
  if (range.low >= 0 && range.high < divisor) return remainder ? value : constant(type, 0);
  if (remainder && range.multiple % divisor == 0) return constant(type, 0);
  if (divisor == 1) return value;
  const Linear form = linear_form(value);
  if (fits(form, type, ranges)) {
    const auto [whole, rest] = split_multiples(form, divisor);
    const Expr left = to_expr(rest, type);
    const bool stays_unsigned = range.low < 0 || range_of(left, ranges).low >= 0;
    if ((!whole.terms.empty() || whole.constant > 0) && stays_unsigned && fits(rest, type, ranges)) {
      const Expr part = divide(remainder, left, divisor, ranges);
      return remainder ? part : simplify_sum(to_expr(whole, type) + part, ranges);
    }
    if (Expr result = divide_without_carry(remainder, value, divisor, ranges)) return result;
  }
  const std::int64_t inner = is_binary(value->op) ? as_integer(value->args[1]).value_or(0) : 0;
  if (value->op == Op::umod && remainder && inner > 0 && inner % divisor == 0) return umod(value->args[0], divisor);
  if (value->op == Op::udiv && !remainder && inner > 0 && inner < (1 << 30) / divisor) {
    return udiv(value->args[0], inner * divisor);
  }
  if (range.low >= 0) return binary(remainder ? Op::umod : Op::udiv, value, divisor);
  return binary(remainder ? Op::floor_mod : Op::floor_div, value, divisor);
}

Expr simplify_division(const Expr& expr, const Ranges& ranges) {
  const bool remainder = expr->op == Op::floor_mod || expr->op == Op::umod;
  const bool is_unsigned = expr->op == Op::udiv || expr->op == Op::umod;
  const Expr& value = expr->args[0];
  const Expr& divisor = expr->args[1];
  const bool not_negative = range_of(value, ranges).low >= 0;
  if (as_integer(divisor).value_or(0) > 0 && (not_negative || !is_unsigned)) {
    return divide(remainder, value, divisor->integer, ranges);
  }
  if (as_integer(value) == 0 || (remainder && as_integer(divisor) == 1)) return constant(expr->type, 0);
  return not_negative && range_of(divisor, ranges).low > 0 ? binary(remainder ? Op::umod : Op::udiv, value, divisor)
                                                           : expr;
}

/// The least and the greatest sign that `a - b` may have, with common terms cancelled.
Range sign_of_difference(const Expr& a, const Expr& b, const Ranges& ranges) {
  const auto sign = [](long double value) { return (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0); };
  const auto unwrapped = [&](const Expr& side) {
    Linear form = linear_form(side);
    return fits(form, side->type, ranges) ? to_expr(form, Type::i64) : Expr();
  };
  const Expr left = unwrapped(a);
  const Expr right = unwrapped(b);
  if (left && right) {
    const auto [low, high] = bounds_of(linear_form(left - right), ranges);
    return {sign(low), sign(high)};
  }
  const Range x = range_of(a, ranges);
  const Range y = range_of(b, ranges);
  return {sign(static_cast<long double>(x.low) - y.high), sign(static_cast<long double>(x.high) - y.low)};
}

Expr simplify_order(const Expr& expr, const Ranges& ranges) {
  const Range gap = sign_of_difference(expr->args[0], expr->args[1], ranges);
  if (expr->op == Op::min || expr->op == Op::max) {
    if (gap.high <= 0) return expr->args[expr->op == Op::min ? 0 : 1];
    return gap.low >= 0 ? expr->args[expr->op == Op::min ? 1 : 0] : expr;
  }
  const auto holds = [&](std::int64_t sign) { return as_integer(binary(expr->op, sign, 0)) == 1; };
  const bool first = holds(gap.low);
  const bool same = first == holds(gap.high) && (gap.low > 0 || gap.high < 0 || first == holds(0));
  return same ? boolean(first) : expr;
}

Expr simplify_cast(const Expr& expr, const Ranges& ranges) {
  const Expr& inner = expr->args[0];
  if (expr->type == Type::i32 && inner->type == Type::i64) return simplify_sum(expr, ranges);
  if (expr->type != Type::i64 || inner->op != Op::cast || inner->args[0]->type != Type::i64) return expr;
  const bool kept_its_value = inner->type == Type::i32 && fits(linear_form(inner->args[0]), Type::i32, ranges);
  return kept_its_value ? inner->args[0] : expr;
}

/// An integer that `f32` holds exactly can be rounded from there. Any other must go through `f64`, which is far slower.
Expr simplify_rounding(const Expr& expr, const Ranges& ranges) {
  constexpr std::int64_t exact = 1 << 24;
  const Expr& value = expr->args[0];
  if (bytes_of(expr->type) > 2 || !is_index_type(value->type)) return expr;
  const Range range = range_of(value, ranges);
  return -exact <= range.low && range.high <= exact ? cast(expr->type, cast(Type::f32, value)) : expr;
}

/// Folds the constants of a node whose operands are already simple.
Expr folded(const Expr& expr) {
  const std::vector<Expr>& args = expr->args;
  if (expr->op == Op::cast) return cast(expr->type, args[0]);
  if (expr->op == Op::select)
    return args[1] == args[2] && !has_effect(args[0]) ? args[1] : select(args[0], args[1], args[2]);
  if (is_binary(expr->op)) return binary(expr->op, args[0], args[1]);
  return is_unary(expr->op) ? unary(expr->op, args[0]) : expr;
}

Expr simplify_node(const Expr& expr, const Ranges& ranges) {
  const Op op = expr->op;
  if (op == Op::logical_and || op == Op::logical_or) {
    const bool decided = as_integer(expr->args[1]).has_value() || expr->args[0] == expr->args[1];
    return decided && !has_effect(expr->args[0]) ? expr->args[1] : expr;
  }
  if (op == Op::cast && is_float(expr->type)) return simplify_rounding(expr, ranges);
  const bool on_indices = is_index_type(is_comparison(op) ? expr->args[0]->type : expr->type);
  if (!on_indices || op == Op::constant || has_effect(expr)) return expr;
  if (is_comparison(op) || op == Op::min || op == Op::max) return simplify_order(expr, ranges);
  if (const Range range = range_of(expr, ranges); range.low == range.high) {
    return constant(expr->type, range.low);
  }
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::negate: return simplify_sum(expr, ranges);
    case Op::floor_div:
    case Op::floor_mod:
    case Op::udiv:
    case Op::umod: return simplify_division(expr, ranges);
    case Op::cast: return simplify_cast(expr, ranges);
    default: return expr;
  }
}

/// Drops the lets that nothing after them reads.
Block without_unused_lets(Block block) {
  if (std::ranges::none_of(block, [](const Stmt& stmt) { return as<Let>(stmt) != nullptr; })) return block;
  std::set<std::string> used;
  const auto use = [&](const Expr& node) { used.insert(node->name); };
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const auto* let = as<Let>(*stmt);
    if (let != nullptr && !used.contains(let->name) && !has_effect(let->value)) continue;
    for (const Expr* expr : expressions_of(std::as_const(*stmt))) visit(*expr, use);
    for (const Block* inner : blocks_of(std::as_const(*stmt))) visit_expressions(*inner, use);
    kept.push_back(std::move(*stmt));
  }
  std::ranges::reverse(kept);
  return kept;
}

/// Whether the block's statements can join the enclosing block, where its names might clash with later ones.
bool defines_nothing(const Block& block) {
  return std::ranges::none_of(block,
                              [](const Stmt& stmt) { return as<Let>(stmt) || as<Decl>(stmt) || as<TensorMap>(stmt); });
}

Block simplify_branch(Stmt stmt, const Ranges& ranges) {
  If& branch = *as<If>(stmt);
  Ranges inside = ranges;
  assume(branch.condition, inside);
  const auto known = as_integer(branch.condition);
  branch.then = known == 0 ? Block() : simplify(branch.then, std::move(inside));
  branch.otherwise = known == 1 ? Block() : simplify(branch.otherwise, ranges);
  if (branch.then.empty() && branch.otherwise.empty() && !has_effect(branch.condition)) return {};
  const Block& taken = known == 1 ? branch.then : branch.otherwise;
  if (known && defines_nothing(taken)) return taken;
  return {std::move(stmt)};
}

Block simplify_loop(Stmt stmt, const Ranges& ranges) {
  For& loop = *as<For>(stmt);
  const auto step = as_integer(loop.step);
  const auto span = as_integer(simplify(loop.end - loop.begin, ranges));
  const bool counted = step.value_or(0) > 0 && span.has_value() && loop.level == Level::none;
  if (counted && *span <= 0) return {};
  if (counted && *span <= *step && !contains(loop.begin, [](const Expr& node) { return node->op == Op::load; })) {
    Block once = simplify(substitute(loop.body, {{loop.index->name, loop.begin}}), ranges);
    if (defines_nothing(once)) return once;
    loop.body = std::move(once);
    return {std::move(stmt)};
  }
  Ranges inside = ranges;
  inside[loop.index->name] = range_of(loop, ranges);
  loop.body = simplify(loop.body, std::move(inside));
  if (loop.body.empty() && !has_effect(loop.begin) && !has_effect(loop.end)) return {};
  return {std::move(stmt)};
}

}  // namespace

Ranges ranges_inside(const Launch& launch, const Ranges& outside) {
  Ranges ranges;
  visit_expressions(launch.body, [&](const Expr& node) {
    if (const auto found = outside.find(node->name); found != outside.end()) ranges.insert(*found);
  });
  for (const Axis& axis : launch.axes) ranges[axis.name] = {0, axis.extent - 1};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::string suffix = "<" + std::to_string(axis) + ">";
    const std::int64_t most = std::max<std::int64_t>(range_of(launch.grid.at(axis), outside).high, 1);
    ranges["thread_index" + suffix] = {0, launch.block.at(axis) - 1};
    ranges["block_index" + suffix] = {0, most - 1};
    ranges["block_count" + suffix] = {1, most};
  }
  return ranges;
}

Expr simplify(const Expr& expr, const Ranges& ranges) {
  return rewrite(expr, [&](const Expr& node) { return simplify_node(folded(node), ranges); });
}

Block simplify(const Block& block, Ranges ranges) {
  Block result;
  for (Stmt stmt : block) {
    // A check keeps its form: it may be what the caller drew `ranges` from.
    if (as<Check>(stmt) == nullptr) {
      for (Expr* expr : expressions_of(stmt)) *expr = simplify(*expr, ranges);
    }
    if (as<If>(stmt) != nullptr) {
      append(result, simplify_branch(std::move(stmt), ranges));
      continue;
    }
    if (as<For>(stmt) != nullptr) {
      append(result, simplify_loop(std::move(stmt), ranges));
      continue;
    }
    if (const auto* let = as<Let>(stmt); let != nullptr && is_integer(let->value->type)) {
      ranges[let->name] = range_of(let->value, ranges);
    }
    if (const auto* check = as<Check>(stmt)) assume(check->condition, ranges);
    const auto* launch = as<Launch>(stmt);
    for (Block* inner : blocks_of(stmt)) *inner = simplify(*inner, launch ? ranges_inside(*launch, ranges) : ranges);
    result.push_back(std::move(stmt));
  }
  return without_unused_lets(std::move(result));
}

}  // namespace warploom
