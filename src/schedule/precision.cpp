#include "schedule/precision.h"

#include <algorithm>

#include "ir/traverse.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

bool has_only_narrow_results(const Kernel& kernel) {
  return std::ranges::all_of(kernel.parameters, [](const Parameter& parameter) {
    return !is_written(parameter) || parameter.buffer.type == Type::f16 || parameter.buffer.type == Type::bf16;
  });
}

/// Whether the statement is `sum += a * b` in `f32`, with `a` and `b` both read from arrays.
bool adds_product(const Store& store) {
  if (store.combine != Op::add || store.value->op != Op::mul || store.value->type != Type::f32) return false;
  return std::ranges::all_of(store.value->args, [](const Expr& factor) {
    return contains(factor, [](const Expr& node) { return node->op == Op::load && !node->args.empty(); });
  });
}

Block round_factors_to_tf32(Stmt stmt) {
  auto* store = as<Store>(stmt);
  if (store == nullptr || !adds_product(*store)) return {std::move(stmt)};
  const Expr a = store->value->args[0];
  const Expr b = store->value->args[1];
  const bool narrow_already = a->op == Op::cast && b->op == Op::cast && a->args[0]->type == b->args[0]->type &&
                              a->args[0]->type != Type::f64 && is_float(a->args[0]->type);
  if (!narrow_already) store->value = cast(Type::tf32, a) * cast(Type::tf32, b);
  return {std::move(stmt)};
}

}  // namespace

Kernel choose_precision(Kernel kernel, const Settings& settings) {
  kernel.approximate =
      word_setting(settings, "math", {"fast", "precise"}) != "precise" && has_only_narrow_results(kernel);
  if (switch_setting(settings, "tf32").value_or(false)) kernel.body = rewrite(kernel.body, round_factors_to_tf32);
  return kernel;
}

}  // namespace warploom
