#include <algorithm>

#include "lower/tile/passes.h"

namespace warploom {
namespace {

Block::iterator first_use(Block::iterator begin, Block::iterator end, const std::string& buffer) {
  return std::find_if(begin, end, [&](const Stmt& stmt) { return touches(stmt, buffer); });
}

/// Makes the first product that `stmt` runs replace `tile`, if that is sure to be the first use of it.
/// `started` holds once that product has run.
bool start_with_product(Stmt& stmt, const Expr& tile, const Expr& started, const TileLaunch& tiles) {
  if (auto* mma = as<Mma>(stmt)) {
    if (mma->accumulator != tile || mma->accumulate || !atom_named(*tiles.target, mma->atom).reads_shared) return false;
    mma->accumulate = started;
    return true;
  }
  auto* loop = as<For>(stmt);
  if (loop == nullptr || as_integer(loop->step).value_or(0) <= 0) return false;
  if (as_integer(simplify(less(loop->begin, loop->end), tiles.scope.ranges)) != 1) return false;
  const auto use = first_use(loop->body.begin(), loop->body.end(), tile->name);
  const Expr later = binary(Op::logical_or, started, less(loop->begin, loop->index));
  return use != loop->body.end() && start_with_product(*use, tile, later, tiles);
}

/// before: map acc[m, n] = 0; for s in 0..steps { mma acc[m, n] += ... }
/// after:  for s in 0..steps { mma acc[m, n] += ... accumulate 0 < s }
void fold_fills(Block& block, const TileLaunch& tiles) {
  for (auto stmt = block.begin(); stmt != block.end();) {
    for (Block* inner : blocks_of(*stmt)) fold_fills(*inner, tiles);
    const auto* fill = as<Map>(*stmt);
    const bool zeroes =
        fill != nullptr && !fill->combine && !fill->target.where && fill->value == constant(fill->value->type, 0);
    const auto use = zeroes ? first_use(stmt + 1, block.end(), fill->target.element->name) : block.end();
    const bool folded = use != block.end() && start_with_product(*use, fill->target.element, boolean(false), tiles);
    stmt = folded ? block.erase(stmt) : stmt + 1;
  }
}

}  // namespace

void fold_fills(TileLaunch& tiles) { fold_fills(tiles.launch.body, tiles); }

}  // namespace warploom
