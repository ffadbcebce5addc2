#include <algorithm>

#include "analysis/sweep.h"

namespace warploom {
namespace {

Expr negation_of(const Expr& condition) {
  const std::vector<Expr>& args = condition->args;
  switch (condition->op) {
    case Op::less: return less_equal(args[1], args[0]);
    case Op::less_equal: return less(args[1], args[0]);
    case Op::logical_not: return args[0];
    case Op::logical_or: return both(negation_of(args[0]), negation_of(args[1]));
    case Op::logical_and: return binary(Op::logical_or, negation_of(args[0]), negation_of(args[1]));
    default: return unary(Op::logical_not, condition);
  }
}

/// A condition on indices that fails only where `expr` is `identity`, or has a factor that is 0.
Expr support_of(const Expr& expr, Op op, const Sweep& sweep) {
  const std::vector<Expr>& args = expr->args;
  if (expr == identity_of(op, expr->type)) return boolean(false);
  for (const RowFold& fold : sweep.folds) {
    if (expr == fold.weight && op == Op::add) return support_of(fold.term, fold.op, sweep);
  }
  if (expr->op == Op::select) {
    const Expr then = support_of(args[1], op, sweep);
    const Expr otherwise = support_of(args[2], op, sweep);
    if (as_integer(then) == 0 && is_on_indices(args[0], sweep)) return both(negation_of(args[0]), otherwise);
    if (as_integer(otherwise) != 0) return binary(Op::logical_or, then, otherwise);
    std::vector<Expr> known = conjuncts(args[0]);
    std::erase_if(known, [&](const Expr& part) { return !is_on_indices(part, sweep); });
    return both(all_of(known), then);
  }
  if (!is_float(expr->type) || args.empty() || !is_float(args[0]->type)) return boolean(true);
  const bool is_scaled = (expr->op == Op::mul || expr->op == Op::div) && is_positive_scale(args[1], sweep);
  const bool keeps_infinity = expr->op == Op::cast && bytes_of(expr->type) > 1;
  if (op != Op::mul && (keeps_infinity || is_scaled)) return support_of(args[0], op, sweep);
  if (op != Op::add) return boolean(true);
  if (expr->op == Op::mul) return both(support_of(args[0], op, sweep), support_of(args[1], op, sweep));
  const bool vanishes = expr->op == Op::exp || expr->op == Op::exp2 || expr->op == Op::sigmoid || expr->op == Op::relu;
  return vanishes ? support_of(args[0], Op::max, sweep) : boolean(true);
}

}  // namespace

Expr support_of(const Sweep& sweep) {
  std::vector<Expr> supports;
  Expr any = boolean(false);
  for (const RowFold& fold : sweep.folds) {
    const Expr own = support_of(fold.term, fold.op, sweep);
    if (std::ranges::count(supports, own) == 0) any = binary(Op::logical_or, any, own);
    supports.push_back(own);
  }
  return any;
}

}  // namespace warploom
