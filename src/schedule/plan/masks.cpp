#include "schedule/plan/masks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/access.h"
#include "analysis/graph/conditions.h"
#include "ir/print.h"
#include "ir/traverse.h"
#include "schedule/plan/online.h"
#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

constexpr std::int64_t horizon = std::int64_t{1} << 40;

Expr either(const Expr& a, const Expr& b) { return a == b || as_integer(b) == 1 ? b : binary(Op::logical_or, a, b); }

/// The condition as margins that must all be positive: one for an inequality, and two where data must be equal.
std::vector<Linear> margins_in(const Expr& condition) {
  if (!is_comparison(condition->op) || !is_integer(condition->args[0]->type)) return {};
  const Expr left = cast(Type::i64, condition->args[0]);
  const Expr right = cast(Type::i64, condition->args[1]);
  if (condition->op == Op::equal && has_load(left) && has_load(right))
    return {linear_form(right - left + 1), linear_form(left - right + 1)};
  const std::optional<Linear> margin = margin_in(has_load(condition) ? with_args(condition, {left, right}) : condition);
  return margin ? std::vector{*margin} : std::vector<Linear>();
}

Expr usable_part(const Expr& condition, const Tiling& tiling, Masks masks = Masks::bounds) {
  std::vector<Expr> known = conjuncts(condition);
  std::erase_if(known, [&](const Expr& part) {
    return !bounds_tiles(part, tiling) && !(masks == Masks::any && is_stored_mask(part, tiling));
  });
  return all_of(known);
}

/// The tests that keep a gather inside its array seldom fail, so no tile is skipped for them.
Expr without_bounds(const Expr& condition, const Expr& term) {
  std::vector<Expr> parts = conjuncts(condition);
  visit(term, [&](const Expr& node) {
    for (const Expr& subscript : is_gather(node) ? node->args : std::vector<Expr>()) {
      std::erase_if(parts, [&](const Expr& part) {
        return has_load(subscript) && contains(part, [&](const Expr& own) { return own == subscript; });
      });
    }
  });
  return all_of(parts);
}

Expr support_of_weight(const TileValue& extreme, const Tiling& tiling, Masks masks);

/// A condition on indices that fails only where `expr` is the operator's identity, or has a factor that is 0.
Expr support_of(const Expr& expr, Op op, const Tiling& tiling, Masks masks) {
  const std::vector<Expr>& args = expr->args;
  if (expr == identity_of(op, expr->type)) return boolean(false);
  if (const auto at = value_in(expr); at && op == Op::add && expr == tiling.flow.values[*at].weight)
    return support_of_weight(tiling.flow.values[*at], tiling, masks);
  if (const auto at = value_in(expr); at && expr == tiling.flow.values[*at].total && tiling.flow.values[*at].epilogue) {
    const auto hide = [&](const Expr& node) { return node == expr ? variable("the sums", expr->type) : node; };
    return support_of(rewrite(tiling.flow.values[*at].epilogue, hide), op, tiling, masks);
  }
  if (expr->op == Op::select) {
    const Expr then = support_of(args[1], op, tiling, masks);
    const Expr otherwise = support_of(args[2], op, tiling, masks);
    const bool can_negate = is_on_indices(args[0], tiling) || (masks == Masks::any && is_stored_mask(args[0], tiling));
    if (as_integer(then) == 0 && can_negate) return both(negation_of(args[0]), otherwise);
    return as_integer(otherwise) == 0 ? both(usable_part(without_bounds(args[0], args[1]), tiling, masks), then)
                                      : either(then, otherwise);
  }
  if (expr->op == Op::cast && args[0]->type == Type::boolean && op == Op::add)
    return usable_part(args[0], tiling, masks);
  if (value_in(expr) || args.empty() || expr->op == Op::load || is_float(expr->type) != is_float(args[0]->type))
    return boolean(true);
  const bool is_scaled = (expr->op == Op::mul || expr->op == Op::div) && is_positive_scale(args[1], tiling.flow.ranges);
  const bool keeps_identity =
      expr->op == Op::cast && (op == Op::add || (is_float(expr->type) && bytes_of(expr->type) > 1));
  if (op != Op::mul && (keeps_identity || (is_scaled && is_float(expr->type))))
    return support_of(args[0], op, tiling, masks);
  if (op != Op::add) return boolean(true);
  if (expr->op == Op::mul) return both(support_of(args[0], op, tiling, masks), support_of(args[1], op, tiling, masks));
  const bool vanishes = expr->op == Op::exp || expr->op == Op::exp2 || expr->op == Op::sigmoid || expr->op == Op::relu;
  return vanishes && is_float(expr->type) ? support_of(args[0], Op::max, tiling, masks) : boolean(true);
}

Expr support_of_weight(const TileValue& extreme, const Tiling& tiling, Masks masks) {
  Expr support = support_of(extreme.term, extreme.op, tiling, masks);
  if (!extreme.sign || as_integer(support) == 1) return support;
  return either(support, negation_of(less(constant(extreme.sign->type, 0), extreme.sign)));
}

Expr demand_in(const Expr& expr, const Tiling& tiling) {
  if (!reads_value(expr)) return boolean(false);
  if (value_in(expr)) return boolean(true);
  if (expr->op == Op::select && !reads_value(expr->args[0]) && !reads_value(expr->args[2]))
    return both(usable_part(expr->args[0], tiling), demand_in(expr->args[1], tiling));
  Expr demand = boolean(false);
  for (const Expr& arg : expr->args) demand = either(demand, demand_in(arg, tiling));
  return demand;
}

/// The dimension in `j` or `j // 64`, which both grow with it; absent for any other factor.
Expr dimension_in(const Expr& factor) {
  const Expr& dim = is_quotient(factor) ? factor->args[0] : factor;
  return dim->op == Op::variable ? dim : Expr();
}

bool is_placed(const Expr& factor, const Extremes& tile) {
  const Expr dim = dimension_in(factor);
  return dim ? tile.contains(dim->name) : has_load(factor) && tile.contains(key_among_extremes(factor));
}

/// Whether the expression has one value throughout the tile.
bool is_uniform(const Expr& expr, const Extremes& tile, const Tiling& tiling) {
  return !reads_value(expr) && std::ranges::all_of(members_of(dims_in(expr, tiling.flow)), [&](std::size_t dim) {
    const auto place = tile.find(tiling.flow.dims[dim].name);
    return place != tile.end() && place->second.first == place->second.second;
  });
}

Expr at_first_point(const Expr& expr, const Extremes& tile) {
  Substitution point;
  for (const auto& [dim, extremes] : tile) point[dim] = extremes.first;
  return substitute(expr, point);
}

bool may_be_huge(const Expr& factor, const Ranges& ranges) {
  const Range range = range_of(factor, ranges);
  return range.low < -horizon || range.high > horizon;
}

/// The margin where it is largest in the tile, or smallest.
Expr extreme_of(Linear margin, const Extremes& tile, Extreme extreme, const Ranges& ranges) {
  for (Linear::Term& term : margin.terms) {
    if (is_placed(term.factor, tile)) {
      const Expr dim = dimension_in(term.factor);
      const auto& [first, last] = tile.at(dim ? dim->name : key_among_extremes(term.factor));
      const Expr& end = (term.coefficient > 0) == (extreme == Extreme::greatest) ? last : first;
      term.factor = dim ? substitute(term.factor, {{dim->name, cast(Type::i64, end)}}) : end;
      continue;
    }
    term.factor = at_first_point(term.factor, tile);
    // A window of 2^63 - 1 must not wrap around.
    if (may_be_huge(term.factor, ranges)) term.factor = within_horizon(term.factor);
  }
  return to_expr(margin, Type::i64);
}

/// Ranges from data on both sides are taken to be disjoint, and any other to keep most of its axis.
double share_from_data(const std::vector<Expr>& conditions, const Tiling& tiling) {
  constexpr double share_of_a_length = 0.75;
  if (const auto& rounds = tiling.flow.rounds; rounds && has(dims_in(all_of(conditions), tiling.flow), rounds->dim))
    return 1.0 / static_cast<double>(tiling.flow.dims[rounds->dim].size);
  if (conditions.size() < 2 || !tile_data_in(all_of(conditions), tiling).empty())
    return conditions.empty() ? 1 : share_of_a_length;
  double ranges = 1;
  for (const std::size_t axis : members_of(axes_in(all_of(conditions), tiling) & ~tiled_axes(tiling)))
    ranges *= static_cast<double>(size_of(tiling.axes[axis].dims));
  return 1 / ranges;
}

}  // namespace

bool is_on_indices(const Expr& condition, const Tiling& tiling) {
  const Bits tiled = tiled_axes(tiling);
  return !reads_value(condition) && !contains(condition, [&](const Expr& node) {
    return (node->op == Op::load || is_float(node->type)) && (axes_in(node, tiling) & tiled) != 0;
  });
}

std::size_t axis_of_data(const Expr& term, const Tiling& tiling) {
  const std::vector<std::size_t> axes = members_of(axes_in(term, tiling) & tiled_axes(tiling));
  return has_load(term) && !reads_value(term) && axes.size() == 1 && tiling.axes[axes[0]].dims.size() == 1 ? axes[0]
                                                                                                           : no_axis;
}

bool bounds_tiles(const Expr& condition, const Tiling& tiling) {
  if (is_on_indices(condition, tiling)) return true;
  const std::vector<Linear> margins = margins_in(condition);
  return !margins.empty() && std::ranges::all_of(margins[0].terms, [&](const Linear::Term& term) {
    return is_on_indices(term.factor, tiling) || axis_of_data(term.factor, tiling) != no_axis;
  });
}

bool all_bound_tiles(const Expr& conjunction, const Tiling& tiling) {
  return std::ranges::all_of(conjuncts(conjunction), [&](const Expr& part) { return bounds_tiles(part, tiling); });
}

bool is_stored_mask(const Expr& condition, const Tiling& tiling) {
  const auto is_written = [&](const Expr& node) {
    return node->op == Op::load && std::ranges::any_of(tiling.flow.outputs, [&](const FlowOutput& output) {
             return output.store.target->name == node->name;
           });
  };
  return has_load(condition) && !reads_value(condition) && !may_fault(condition) && !bounds_tiles(condition, tiling) &&
         !contains(condition, is_written);
}

std::int64_t block_along(const Expr& condition, const std::string& dim) {
  if (is_quotient(condition) && condition->args[0] == variable(dim)) return condition->args[1]->integer;
  std::int64_t block = condition == variable(dim) ? 1 : 0;
  for (const Expr& arg : condition->args) block = std::gcd(block, block_along(arg, dim));
  return block;
}

std::vector<Expr> tile_data_in(const Expr& conjunction, const Tiling& tiling) {
  std::vector<Expr> data;
  for (const Expr& part : conjuncts(conjunction)) {
    for (const Linear& margin : margins_in(part)) {
      for (const Linear::Term& term : margin.terms) {
        if (axis_of_data(term.factor, tiling) != no_axis && std::ranges::count(data, term.factor) == 0)
          data.push_back(term.factor);
      }
    }
  }
  return data;
}

std::string key_among_extremes(const Expr& data) { return print(data); }

Expr within_horizon(const Expr& value) { return minimum(maximum(value, -horizon), horizon); }

Expr support_of(const Tiling& tiling, std::size_t task, Masks masks) {
  if (adds_parts(tiling, task)) return support_of(tiling, shared_value(tiling).value(), masks);
  if (is_output(tiling, task) || is_kind(tiling, task, TileValue::Kind::state)) return boolean(true);
  const TileValue& value = tiling.flow.values[task];
  return support_of(value.term, value.op, tiling, masks);
}

Expr demand_of(const Tiling& tiling) {
  Expr demand = boolean(false);
  for (const FlowOutput& output : tiling.flow.outputs) demand = either(demand, demand_in(output.store.value, tiling));
  return demand;
}

bool is_linear_bound(const Expr& condition, const Extremes& tile, const Tiling& tiling, const Ranges& ranges) {
  constexpr std::int64_t steepest = 1 << 16;
  const std::vector<Linear> margins = margins_in(condition);
  if (margins.empty()) return false;
  const Linear* margin = margins.data();
  int huge = 0;
  for (const Linear::Term& term : margin->terms) {
    if (std::abs(term.coefficient) > steepest) return false;
    if (is_placed(term.factor, tile)) {
      huge += !dimension_in(term.factor) && may_be_huge(term.factor, ranges) ? 1 : 0;
      continue;
    }
    if (!is_uniform(term.factor, tile, tiling)) return false;
    huge += may_be_huge(at_first_point(term.factor, tile), ranges) ? 1 : 0;
  }
  const auto is_steep = [](const Linear::Term& term) { return std::abs(term.coefficient) > 256; };
  return huge <= (std::ranges::any_of(margin->terms, is_steep) ? 0 : 1) &&
         std::abs(margin->constant / 4) < horizon / 16;
}

Expr holds_throughout(const Expr& condition, const Extremes& tile, const Ranges& ranges) {
  Expr holds = boolean(true);
  for (const Linear& margin : margins_in(condition))
    holds = both(holds, less(0, extreme_of(margin, tile, Extreme::least, ranges)));
  return holds;
}

Expr may_hold_somewhere(const Expr& conjunction, const Extremes& tile, const Tiling& tiling, const Ranges& ranges) {
  Expr holds = boolean(true);
  for (const Expr& part : conjuncts(conjunction)) {
    for (const Linear& margin : is_linear_bound(part, tile, tiling, ranges) ? margins_in(part) : std::vector<Linear>())
      holds = both(holds, less(0, extreme_of(margin, tile, Extreme::greatest, ranges)));
  }
  return holds;
}

std::pair<Expr, Expr> range_where(const Expr& condition, const FormIndex& dim, Extremes tile, const Tiling& tiling,
                                  const Ranges& ranges) {
  tile.erase(dim.name);
  const Expr zero = constant(Type::i64, 0);
  if (condition->op == Op::logical_and || condition->op == Op::logical_or) {
    const auto [begin, end] = range_where(condition->args[0], dim, tile, tiling, ranges);
    const auto [other_begin, other_end] = range_where(condition->args[1], dim, tile, tiling, ranges);
    if (condition->op == Op::logical_or) return {minimum(begin, other_begin), maximum(end, other_end)};
    return {maximum(begin, other_begin), minimum(end, other_end)};
  }
  if (is_uniform(condition, tile, tiling)) return {zero, select(at_first_point(condition, tile), dim.extent, zero)};
  // Two different values keep the dimension from counting as uniform, and neither is read.
  tile[dim.name] = {zero, dim.extent};
  if (!is_linear_bound(condition, tile, tiling, ranges)) return {zero, dim.extent};
  tile[dim.name] = {zero, zero};
  const Linear margin = margins_in(condition)[0];
  std::vector<Linear::Term> own = margin.terms;
  std::erase_if(own, [&](const Linear::Term& term) { return !mentions(term.factor, dim.name); });
  if (own.size() > 1) return {zero, dim.extent};
  const std::int64_t slope = own.empty() ? 0 : own[0].coefficient;
  const std::int64_t block = own.empty() || own[0].factor->args.empty() ? 1 : *as_integer(own[0].factor->args[1]);
  const Expr at_zero = extreme_of(margin, tile, Extreme::greatest, ranges);
  const auto clamped = [&](const Expr& bound) {
    const Expr blocks = minimum(maximum(bound, 0), dim.extent);
    return block == 1 ? blocks : minimum(blocks * std::min(block, small_limit), dim.extent);
  };
  if (slope > 0) return {clamped(binary(Op::floor_div, zero - at_zero, slope) + 1), dim.extent};
  if (slope < 0) return {zero, clamped(binary(Op::floor_div, at_zero - 1, -slope) + 1)};
  return {zero, select(less(0, at_zero), dim.extent, zero)};
}

double share_where(const Expr& condition, const Tiling& tiling, Integers values) {
  std::vector<Expr> known;
  std::vector<Expr> on_data;
  for (const Expr& part : conjuncts(condition)) {
    const std::vector<Linear> margins = margins_in(part);
    const auto is_linear = [&](const Linear::Term& term) {
      return dimension_in(term.factor) || axis_of_data(term.factor, tiling) != no_axis ||
             (axes_in(term.factor, tiling) & tiled_axes(tiling)) == 0;
    };
    const bool can_skip =
        !margins.empty() ? std::ranges::all_of(margins[0].terms, is_linear) : part->op == Op::logical_or;
    if (can_skip) (has_load(part) ? on_data : known).push_back(part);
  }
  constexpr int samples = 96;
  int hits = 0;
  for (int sample = 1; sample <= samples && !known.empty(); ++sample) {
    // Multiples of an irrational step spread evenly, and each dimension has its own.
    for (std::size_t at = 0; at < tiling.flow.dims.size(); ++at) {
      const FormIndex& dim = tiling.flow.dims[at];
      constexpr std::array primes = {2, 3, 5, 7, 11, 13, 19, 23, 29, 31, 41, 43};
      const double step = std::sqrt(primes.at(at % primes.size()));
      values[dim.name] = static_cast<std::int64_t>(std::fmod(sample * step, 1.0) * static_cast<double>(dim.size));
    }
    hits += std::ranges::all_of(known, [&](const Expr& part) { return evaluate(part, values) != 0; }) ? 1 : 0;
  }
  return (known.empty() ? 1.0 : 1.0 * hits / samples) * share_from_data(on_data, tiling);
}

}  // namespace warploom
