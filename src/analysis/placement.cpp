#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool is_shared_out(const Stmt& stmt) {
  const auto* loop = as<For>(stmt);
  return loop != nullptr && (loop->kind != LoopKind::sequential || loop->level != Level::none);
}

void place(Block& block, bool outside_loops) {
  if (!outside_loops && !any_statement(block, is_shared_out)) return;
  for (Stmt& stmt : block) {
    auto* decl = as<Decl>(stmt);
    if (decl != nullptr && decl->buffer.space == Space::registers) decl->buffer.space = Space::global;
    if (is_shared_out(stmt)) continue;
    for (Block* inner : blocks_of(stmt)) place(*inner, outside_loops && as<For>(stmt) == nullptr);
  }
}

}  // namespace

Kernel place_temporaries(Kernel kernel) {
  place(kernel.body, true);
  return kernel;
}

}  // namespace warploom
