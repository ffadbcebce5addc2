#include "analysis/sites.h"

#include "analysis/loop_forms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

void each_inner_block(Block& block, const Site& site, const BlockRule& action) {
  for (Stmt& stmt : block) {
    if (site.loops.empty() && as<For>(stmt) != nullptr && has_binding(stmt)) continue;
    for (Block* inner : blocks_of(stmt)) action(*inner, site_inside(stmt, *inner, site));
  }
}

}  // namespace

Site site_inside(const Stmt& stmt, const Block& inner, Site outer) {
  outer.premises = premises_inside(stmt, inner, std::move(outer.premises));
  if (const auto* loop = as<For>(stmt)) {
    outer.loops.push_back(loop);
    outer.parallel = outer.parallel || is_parallel(*loop);
  }
  return outer;
}

void outermost_first(Block& block, const Site& site, const BlockRule& rule) {
  rule(block, site);
  each_inner_block(block, site, [&](Block& inner, const Site& inside) { outermost_first(inner, inside, rule); });
}

void innermost_first(Block& block, const Site& site, const BlockRule& rule) {
  each_inner_block(block, site, [&](Block& inner, const Site& inside) { innermost_first(inner, inside, rule); });
  rule(block, site);
}

}  // namespace warploom
