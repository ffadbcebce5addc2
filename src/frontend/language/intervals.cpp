#include "frontend/language/intervals.h"

#include <algorithm>

#include "ir/linear.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

Expr tidy(const Expr& expr) { return to_expr(linear_form(expr), Type::i64); }

/// Bounds are built from bounds, so a large one is dropped before it can grow further.
Expr if_small(const Expr& bound) {
  constexpr std::size_t most_nodes = 64;
  if (!bound) return bound;
  const Expr result = tidy(bound);
  return size_of(result) <= most_nodes ? result : Expr();
}

}  // namespace

std::size_t size_of(const Expr& expr) {
  std::size_t size = 1;
  for (const Expr& arg : expr->args) size += size_of(arg);
  return size;
}

std::optional<std::int64_t> constant_difference(const Expr& a, const Expr& b) {
  const Linear difference = linear_form(a - b);
  return difference.terms.empty() ? std::optional(difference.constant) : std::nullopt;
}

Intervals::Intervals(const Kernel& kernel) {
  for (const std::string& size : kernel.sizes) uniform_[size] = true;
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing == Passing::value && !is_float(parameter.buffer.type))
      uniform_[parameter.buffer.name] = false;
  }
}

Intervals::Index Intervals::index_of(const For& loop) const {
  Index index = {.rectangular = is_uniform(loop)};
  if (const auto step = as_integer(loop.step)) {
    index.lowest = if_small(bound(*step > 0 ? loop.begin : loop.end + 1, false));
    index.highest = if_small(bound(*step > 0 ? loop.end - 1 : loop.begin, true));
  }
  return index;
}

void Intervals::enter(const For& loop) { indices_[loop.index->name] = index_of(loop); }

void Intervals::leave(const For& loop) { indices_.erase(loop.index->name); }

std::vector<Expr> Intervals::indices() const {
  std::vector<Expr> result;
  for (const auto& [name, index] : indices_) result.push_back(variable(name));
  return result;
}

bool Intervals::is_uniform(const Expr& expr) const {
  return !contains(expr, [&](const Expr& node) {
    return is_float(node->type) || node->op == Op::load || node->op == Op::call ||
           (node->op == Op::variable && !uniform_.contains(node->name));
  });
}

bool Intervals::is_uniform(const For& loop) const {
  return is_uniform(loop.begin) && is_uniform(loop.end) && is_uniform(loop.step);
}

bool Intervals::is_rectangular(const Expr& expr) const {
  const auto is_irregular = [&](const Expr& node) {
    if (node->op != Op::variable) return node->op == Op::load;
    const auto index = indices_.find(node->name);
    return index == indices_.end() ? !uniform_.contains(node->name) : !index->second.rectangular;
  };
  return !is_uniform(expr) && !contains(expr, is_irregular);
}

std::optional<Interval> Intervals::hull(const For& loop) const {
  if (is_uniform(loop) && as_integer(loop.step) > 0) return Interval{loop.begin, loop.end};
  const Index index = index_of(loop);
  if (!index.lowest || !index.highest) return std::nullopt;
  return Interval{index.lowest, tidy(index.highest + 1)};
}

Expr Intervals::bound(const Expr& expr, bool upper) const {
  if (is_uniform(expr)) return expr;
  if (expr->op == Op::variable) {
    const auto index = indices_.find(expr->name);
    if (index == indices_.end()) return {};
    return upper ? index->second.highest : index->second.lowest;
  }
  if (!is_binary(expr->op) || expr->type != Type::i64) return {};
  const Expr& a = expr->args[0];
  const Expr& b = expr->args[1];
  const auto combined = [&](const Expr& x, const Expr& y) { return x && y ? binary(expr->op, x, y) : Expr(); };
  switch (expr->op) {
    case Op::add:
    case Op::min:
    case Op::max: return combined(bound(a, upper), bound(b, upper));
    case Op::sub: return combined(bound(a, upper), bound(b, !upper));
    case Op::mul:
      if (const auto factor = as_integer(a)) return combined(a, bound(b, upper == (*factor > 0)));
      [[fallthrough]];
    case Op::floor_div: return as_integer(b) > 0 ? combined(bound(a, upper), b) : Expr();
    default: return {};
  }
}

bool Intervals::is_natural(const Expr& uniform) const {
  const auto natural = [&](const Expr& arg) { return is_natural(arg); };
  const Linear form = linear_form(uniform);
  return form.constant >= 0 && std::ranges::all_of(form.terms, [&](const Linear::Term& term) {
           const Expr& factor = term.factor;
           if (term.coefficient < 0) return false;
           if (factor->op == Op::variable) return uniform_.at(factor->name);
           if (factor->op == Op::max) return std::ranges::any_of(factor->args, natural);
           return (factor->op == Op::mul || factor->op == Op::floor_div) && std::ranges::all_of(factor->args, natural);
         });
}

bool Intervals::proves_at_most(const Expr& a, const Expr& b) const {
  const Expr slack = bound(b - a, false);
  return slack && is_natural(slack);
}

Expr Intervals::inside(const Expr& subscript, const Expr& extent) const {
  const Expr zero = constant(Type::i64, 0);
  // A temporary's extent may be `max(n, 0)`; see `length`.
  const Expr end = extent->op == Op::max ? extent->args[0] : extent;
  return both(proves_at_most(zero, subscript) ? boolean(true) : less_equal(zero, subscript),
              proves_at_most(subscript + 1, end) ? boolean(true) : less(subscript, extent));
}

Expr Intervals::length(const Interval& interval) const {
  const Expr difference = as_integer(interval.begin) == 0 ? interval.end : tidy(interval.end - interval.begin);
  return is_natural(difference) ? difference : maximum(difference, 0);
}

}  // namespace warploom::frontend
