#include <algorithm>

#include "common/loops.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

/// The body of a statement that does nothing but open a scope, or null.
const Block* plain_scope(const Stmt& stmt) {
  if (const auto* branch = as<If>(stmt)) return as_integer(branch->condition) == 1 ? &branch->then : nullptr;
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->level != Level::none || mentions(loop->body, loop->index->name)) return nullptr;
  return as_integer(trip_count(*loop, {})) == 1 ? &loop->body : nullptr;
}

Block merge(const Block& block, Names& names) {
  Block result;
  for (auto next = block.begin(); next != block.end();) {
    Stmt stmt = *next++;
    for (Block* inner : blocks_of(stmt)) *inner = merge(*inner, names);
    const Block* scope = plain_scope(stmt);
    if (scope == nullptr) {
      result.push_back(std::move(stmt));
      continue;
    }
    std::set<std::string> later;
    visit(Block(next, block.end()), [&](const Stmt& other) { later.insert(name_defined_by(other)); });
    Block body = *scope;
    for (const Stmt& inner : *scope) {
      const std::string name = as<For>(inner) == nullptr ? name_defined_by(inner) : "";
      if (!name.empty() && later.contains(name)) body = renamed(body, name, names.fresh(name));
    }
    append(result, std::move(body));
  }
  return result;
}

}  // namespace

Kernel merge_scopes(const Kernel& kernel) {
  Names names(kernel);
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    if (auto* launch = as<Launch>(stmt)) launch->body = merge(launch->body, names);
    return {std::move(stmt)};
  });
  return result;
}

}  // namespace warploom
