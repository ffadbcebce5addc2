#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {

Kernel narrow_temporaries(Kernel kernel) {
  struct Reads {
    int all = 0;  ///< An update counts as one.
    std::map<Type, int> narrowed;
  };
  std::map<std::string, Reads> reads;
  visit(kernel.body, [&](const Stmt& stmt) {
    visit_loads(stmt, [&](const Expr& element) { ++reads[element->name].all; });
    if (const auto* store = as<Store>(stmt); store != nullptr && store->combine) ++reads[store->target->name].all;
  });
  visit_expressions(kernel.body, [&](const Expr& node) {
    if (node->op != Op::cast || node->args[0]->op != Op::load || !is_narrow(node->type)) return;
    if (!is_narrow(node->args[0]->type)) ++reads[node->args[0]->name].narrowed[node->type];
  });
  std::map<std::string, Type> types;
  kernel.body = rewrite(kernel.body, [&](Stmt stmt) {
    if (auto* decl = as<Decl>(stmt); decl != nullptr && !decl->buffer.shape.empty()) {
      const auto& [all, narrowed] = reads[decl->buffer.name];
      if (narrowed.size() == 1 && narrowed.begin()->second == all) {
        types[decl->buffer.name] = decl->buffer.type = narrowed.begin()->first;
      }
    }
    for (Expr* expr : expressions_of(stmt)) {
      *expr = rewrite(*expr, [&](const Expr& node) {
        if (node->op == Op::cast) return cast(node->type, node->args[0]);
        return node->op == Op::load && types.contains(node->name) ? load(node->name, types[node->name], node->args)
                                                                  : node;
      });
    }
    if (auto* store = as<Store>(stmt)) store->value = cast(store->target->type, store->value);
    Block same;
    same.push_back(std::move(stmt));
    return same;
  });
  return kernel;
}

}  // namespace warploom
