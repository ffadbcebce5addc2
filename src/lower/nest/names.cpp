#include <algorithm>

#include "common/loops.h"
#include "ir/primitives.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

/// `u` for `u_2`.
std::string stem_of(const std::string& name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  return last != std::string::npos && last > 0 && last + 1 < name.size() && name[last] == '_' ? name.substr(0, last)
                                                                                              : name;
}

bool depends_only_on_thread(const Expr& expr) {
  const bool has_call = contains(expr, [](const Expr& node) { return node->op == Op::call; });
  return has_call && !contains(expr, [](const Expr& node) {
           return node->op == Op::load || node->op == Op::address ||
                  (node->op == Op::call && !find_primitive(node->name)->pure);
         });
}

struct InScope {
  const std::set<std::string>* on_host = nullptr;  ///< Shared, since a scope is copied for each block.
  std::set<std::string> taken;
  std::map<std::string, std::string> renames;
  std::vector<Let> values;

  /// The shortest name that is free for a new definition.
  std::string define(const std::string& name) {
    const std::string stem = stem_of(name);
    const auto is_taken = [&](const std::string& other) { return taken.contains(other) || on_host->contains(other); };
    std::string chosen = is_taken(stem) ? name : stem;
    for (int suffix = 2; is_taken(chosen); ++suffix) chosen = stem + "_" + std::to_string(suffix);
    taken.insert(chosen);
    return renames[name] = chosen;
  }
};

Block tidy(Block block, InScope scope) {
  Block result;
  for (Stmt& stmt : block) {
    for (Expr* expr : expressions_of(stmt)) *expr = renamed(*expr, scope.renames);
    if (auto* value = as<Let>(stmt)) {
      const auto same = std::ranges::find(scope.values, value->value, &Let::value);
      if (same != scope.values.end()) {
        scope.renames[value->name] = same->name;
        continue;
      }
      value->name = scope.define(value->name);
      if (depends_only_on_thread(value->value)) scope.values.push_back(*value);
    }
    if (auto* decl = as<Decl>(stmt)) decl->buffer.name = scope.define(decl->buffer.name);
    for (Block* inner : blocks_of(stmt)) {
      InScope inside = scope;
      if (auto* loop = as<For>(stmt)) loop->index = variable(inside.define(loop->index->name), loop->index->type);
      *inner = tidy(std::move(*inner), std::move(inside));
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Kernel tidy_names(const Kernel& kernel) {
  Kernel result = kernel;
  std::set<std::string> on_host(kernel.sizes.begin(), kernel.sizes.end());
  const auto take = [&](const Expr& node) { on_host.insert(node->name); };
  for (const Parameter& parameter : kernel.parameters) {
    on_host.insert(parameter.buffer.name);
    for (const Expr& stride : parameter.buffer.strides) visit(stride, take);
  }
  const Block outside = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    if (const auto* map = as<TensorMap>(stmt)) on_host.insert(map->name);
    if (as<Launch>(stmt) != nullptr) return {};
    return {std::move(stmt)};
  });
  on_host.merge(definitions_in(outside));
  result.body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    if (auto* launch = as<Launch>(stmt)) launch->body = tidy(std::move(launch->body), {.on_host = &on_host});
    return {std::move(stmt)};
  });
  return result;
}

}  // namespace warploom
