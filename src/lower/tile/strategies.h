#pragma once

#include "lower/tile/passes.h"

namespace warploom {

/// One of the atoms that a warp issues for an `mma`, with the addresses of its fragments where they are in registers.
struct AtomPosition {
  Expr m;
  Expr n;
  Expr k;
  Expr accumulator;
  Expr a;
  Expr b;
};
Block for_each_atom(TileLaunch& tiles, const Mma& mma, const std::function<Block(const AtomPosition&)>& issue);
/// The address of fragment number `index` of a register tile.
Expr fragment_of(const Expr& tile, const Layout& atom, const Expr& index);

/// For atoms that read shared memory by themselves.
Block multiply_by_descriptors(TileLaunch& tiles, const Mma& mma);
/// For atoms of a fragment library.
Block multiply_fragments(TileLaunch& tiles, const Mma& mma);
/// For atoms that are plain multiply-adds.
Block multiply_elements(TileLaunch& tiles, const Mma& mma);

}  // namespace warploom
