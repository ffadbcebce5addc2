#include "schedule/sweep/masks.h"

#include <algorithm>

#include "ir/linear.h"

namespace warploom {
namespace {

/// Far beyond any index, yet far from overflow.
constexpr std::int64_t horizon = std::int64_t{1} << 40;

/// The inequality as `margin > 0`.
Linear margin_in(const Expr& condition) {
  return linear_form(condition->args[1] - condition->args[0] + (condition->op == Op::less ? 0 : 1));
}

bool is_index(const Expr& factor, const Extremes& tile) {
  return factor->op == Op::variable && tile.contains(factor->name);
}

bool may_be_huge(const Expr& factor, const Facts& facts) {
  const Range range = range_of(factor, facts.ranges);
  return range.low < -horizon || range.high > horizon;
}

/// The margin where it is largest in the tile, or smallest.
Expr extreme_of(Linear margin, const Extremes& tile, bool largest, const Facts& facts) {
  for (Linear::Term& term : margin.terms) {
    if (is_index(term.factor, tile)) {
      const auto& [first, last] = tile.at(term.factor->name);
      term.factor = cast(Type::i64, (term.coefficient > 0) == largest ? last : first);
    } else if (may_be_huge(term.factor, facts)) {
      // A window of 2^63 - 1 must not wrap around.
      term.factor = minimum(maximum(term.factor, -horizon), horizon);
    }
  }
  return to_expr(margin, Type::i64);
}

}  // namespace

bool is_linear_bound(const Expr& condition, const Extremes& tile, const TileForm& form, const Facts& facts) {
  if ((condition->op != Op::less && condition->op != Op::less_equal) || condition->args[0]->type != Type::i64)
    return false;
  const auto is_unsafe = [&](const Expr& node) {
    if (node->op != Op::load) return node->op == Op::variable && tile.contains(node->name);
    const std::vector<Expr>& shape = facts.buffers.at(node->name).shape;
    return !std::ranges::equal(node->args, shape, [&](const Expr& subscript, const Expr& extent) {
      return std::ranges::any_of(form.batch, [&](const FormIndex& index) {
        return subscript == variable(index.name) && index.extent == extent;
      });
    });
  };
  constexpr std::int64_t steepest = 256;
  const Linear margin = margin_in(condition);
  int huge = 0;
  for (const Linear::Term& term : margin.terms) {
    if (std::abs(term.coefficient) > steepest) return false;
    if (is_index(term.factor, tile)) continue;
    if (contains(term.factor, is_unsafe)) return false;
    const bool is_batch = term.factor->op == Op::variable && mentions(term.factor, form.batch);
    huge += !is_batch && may_be_huge(term.factor, facts) ? 1 : 0;
  }
  return huge <= 1 && margin.constant > -horizon / 4 && margin.constant < horizon / 4;
}

Expr holds_throughout(const Expr& condition, const Extremes& tile, const Facts& facts) {
  return less(0, extreme_of(margin_in(condition), tile, false, facts));
}

std::pair<Expr, Expr> columns_where(const Expr& condition, const Extremes& rows, const TileForm& form,
                                    const Facts& facts) {
  const FormIndex& column = form.sides[1][0];
  if (condition->op == Op::logical_and || condition->op == Op::logical_or) {
    const auto [begin, end] = columns_where(condition->args[0], rows, form, facts);
    const auto [other_begin, other_end] = columns_where(condition->args[1], rows, form, facts);
    if (condition->op == Op::logical_or) return {minimum(begin, other_begin), maximum(end, other_end)};
    return {maximum(begin, other_begin), minimum(end, other_end)};
  }
  const Expr zero = constant(Type::i64, 0);
  Extremes tile = rows;
  tile[column.name] = {zero, zero};
  if (!is_linear_bound(condition, tile, form, facts)) return {zero, column.extent};
  const Linear margin = margin_in(condition);
  const std::int64_t slope = coefficient_of(margin, column.name);
  const Expr at_zero = extreme_of(margin, tile, true, facts);
  const auto clamped = [&](const Expr& bound) { return minimum(maximum(bound, 0), column.extent); };
  if (slope > 0) return {clamped(binary(Op::floor_div, zero - at_zero, slope) + 1), column.extent};
  if (slope < 0) return {zero, clamped(binary(Op::floor_div, at_zero - 1, -slope) + 1)};
  return {zero, select(less(0, at_zero), column.extent, zero)};
}

}  // namespace warploom
