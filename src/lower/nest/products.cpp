#include "ir/traverse.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

bool is_marked_product(const Expr& expr) {
  return expr->op == Op::fma && expr->args[2] == real_constant(expr->type, -0.0);
}

Expr added_to(const Expr& sum, const Expr& product) {
  return with_args(product, {product->args[0], product->args[1], sum});
}

}  // namespace

Kernel fuse_marked_products(Kernel kernel) {
  kernel.body = rewrite(kernel.body, [](Stmt stmt) -> Block {
    auto* store = as<Store>(stmt);
    if (store != nullptr && store->combine == Op::add && is_marked_product(store->value))
      *store = {store->target, added_to(store->target, store->value)};
    return {std::move(stmt)};
  });
  kernel.body = map_expressions(std::move(kernel.body), [](const Expr& expr) {
    return rewrite(expr, [](const Expr& node) {
      return node->op == Op::add && is_marked_product(node->args[1]) ? added_to(node->args[0], node->args[1]) : node;
    });
  });
  return kernel;
}

}  // namespace warploom
