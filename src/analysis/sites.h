#pragma once

#include <functional>

#include "analysis/access.h"

namespace warploom {

/// Where a block is.
struct Site {
  Premises premises;
  std::vector<const For*> loops;  ///< Around it, outermost first.
  bool parallel = false;          ///< Whether any of them is a map or a reduction.
};
Site site_inside(const Stmt& stmt, const Block& inner, Site outer);

/// Applies `rule` to each block, but not within a nest that has bindings: the user has chosen its form.
using BlockRule = std::function<void(Block&, const Site&)>;
void outermost_first(Block& block, const Site& site, const BlockRule& rule);
void innermost_first(Block& block, const Site& site, const BlockRule& rule);

}  // namespace warploom
