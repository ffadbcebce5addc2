#include <algorithm>
#include <numbers>

#include "analysis/statements.h"
#include "schedule/sweep/sweep_schedule.h"

namespace warploom {
namespace {

/// `term` without a positive scale around it or around its unmasked arm; the scale goes to `scale`.
Expr unscaled(const Expr& term, const Sweep& sweep, Op op, Expr& scale) {
  const std::vector<Expr>& args = term->args;
  if (term->op == Op::select) {
    const Expr identity = identity_of(op, term->type);
    if (args[2] == identity) return select(args[0], unscaled(args[1], sweep, op, scale), identity);
    if (args[1] == identity) return select(args[0], identity, unscaled(args[2], sweep, op, scale));
  }
  for (std::size_t at = term->op == Op::mul ? 0 : 1; at < 2 && (term->op == Op::mul || term->op == Op::div); ++at) {
    if (!is_positive_scale(args[at], sweep)) continue;
    scale = term->op == Op::mul ? args[at] : binary(Op::div, constant(term->type, 1), args[at]);
    return args[1 - at];
  }
  return term;
}

/// Leaves one multiplication for each weight, where the formula has a scale and `exp` another.
///
///   before: top = max(s * c);  weight = exp(s * c - top)
///   after:  top = max(s);      weight = exp2((s - top) * (c * log2(e)))
void join_scales(Sweep& sweep, std::size_t leader, bool approximate) {
  RowFold& fold = sweep.folds[leader];
  const auto ties = [&](const RowFold& other) { return other.following == Following::restarted; };
  if (!fold.weight || !approximate || fold.total->type != Type::f32 || std::ranges::any_of(sweep.folds, ties)) return;
  Expr scale;
  fold.term = unscaled(fold.term, sweep, fold.op, scale);
  const Expr shortfall = shortfall_variable(Type::f32);
  Expr rate = substitute(fold.decay->args[0], {{shortfall->name, scale ? scale : constant(Type::f32, 1)}});
  if (fold.decay->op == Op::exp)
    rate = rate * real_constant(Type::f32, static_cast<double>(std::numbers::log2e_v<float>));
  fold.decay = unary(Op::exp2, shortfall * rate);
  for (Store& result : sweep.results) {
    if (scale) result.value = substitute(result.value, {{fold.total->name, fold.total * scale}});
  }
}

/// The largest index leads, since a tile is cut along it first.
void sort_by_size(Group& group) {
  std::ranges::sort(group, std::greater(), [](const FormIndex& index) { return std::pair(index.size, index.name); });
}

}  // namespace

std::optional<SweepForm> form_of(Sweep sweep, const Facts& facts, const Integers& values) {
  for (std::size_t at = 0; at < sweep.folds.size(); ++at) join_scales(sweep, at, facts.approximate);
  TileForm scores = {.type = sweep.scores[0].a->type};
  if (!read_group(sweep.batch, facts, values, scores.batch) ||
      !read_group(sweep.rows, facts, values, scores.sides[0]) ||
      !read_group({sweep.column}, facts, values, scores.sides[1]) ||
      !read_group(sweep.depth, facts, values, scores.depth)) {
    return std::nullopt;
  }
  std::ranges::reverse(scores.batch);
  std::ranges::reverse(scores.depth);
  sort_by_size(scores.sides[0]);
  SweepForm form = {sweep, scores, {.batch = scores.batch, .sides = {scores.sides[0], {}}, .depth = scores.sides[1]}};
  for (const Product& score : sweep.scores) {
    if (score.a->type != scores.type || score.b->type != scores.type) return std::nullopt;
    form.scores.products.push_back(
        {score.sum, {add_operand(form.scores, score.a, 0), add_operand(form.scores, score.b, 1)}});
  }
  if (sweep.width && !read_group({*sweep.width}, facts, values, form.values.sides[1])) return std::nullopt;
  for (const RowFold& fold : sweep.folds) {
    if (fold.factor && form.values.operands.empty()) form.values.type = fold.factor->type;
    if (fold.factor && fold.factor->type != form.values.type) return std::nullopt;
    form.factors.push_back(fold.factor ? add_operand(form.values, fold.factor, 1) : 0);
  }
  std::ranges::copy_if(sweep.results, std::back_inserter(form.values.results),
                       [&](const Store& result) { return mentions(result.target, form.values.sides[1]); });
  for (TileForm* part : {&form.scores, &form.values}) {
    for (Operand& operand : part->operands) operand.source = source_of(operand.factor);
  }
  return form;
}

}  // namespace warploom
