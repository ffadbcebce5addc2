#pragma once

#include "analysis/terms.h"
#include "schedule/tile/launch_builder.h"

namespace warploom {

/// One step of a product, or of several that share their axes and so take the same slices of common operands.
struct ProductStep {
  TileForm form;
  TileChoice choice;
  std::vector<Fetch> fetches;      ///< By operand.
  std::vector<View> sources;       ///< By operand: where it is read from, after any repacking.
  std::vector<Expr> tiles;         ///< By operand: an element of the tile that holds it.
  std::vector<Expr> accumulators;  ///< By product: an element at `axes`.
  std::array<Expr, 2> axes;        ///< Along the atom's rows and columns.
  Expr depth;                      ///< The axis along the terms.
  int slice = 0;                   ///< How much of a step a warp holds in registers at once.
  bool has_whole_steps = false;    ///< No step overruns the depth.
  bool rotated = false;            ///< A slice is multiplied while the next is read, from one step into the next too.
};

// multiply.cpp

/// What multiplies the operands' tiles in each step of a loop, and what goes around that loop.
struct Products {
  Block before;
  Block step;
  Block after;
};
Products build_products(LaunchBuilder& builder, const ProductStep& step);

// prologue.cpp

/// The terms of a step that are in registers together.
struct Slice {
  Expr first;
  Expr axis;
  int extent = 0;
};
/// Fetches what a computed operand reads and that is the same for all of a step.
Held hold_for_step(LaunchBuilder& builder, const ProductStep& step, std::size_t at, Products& products);
/// Works out a slice of a computed operand from its shared tile. Terms past the end are zero.
Block compute_slice(LaunchBuilder& builder, const ProductStep& step, std::size_t at, Held held, const Slice& slice,
                    const Expr& into);
/// Fetches what a product's scale reads in this step, unless it is `held` already, and returns its factors in terms of
/// tiles.
Factors hold_scale(LaunchBuilder& builder, const ProductStep& step, const Expr& scale, Block& block, Held& held);

// repair.cpp

/// After a loop over terms whose mask is in one factor: a thread that holds NaN takes its sums again, without the
/// masked terms. The depth is cut into `counts` tiles of `boxes`.
Block recompute_spoilt_sums(LaunchBuilder& builder, const ProductStep& step, const For& loop, const Boxes& boxes,
                            const Counts& counts);

// heads.cpp

/// Appends to `block` what finds how many terms come before the first aligned element of the tile's rows.
Expr count_head(LaunchBuilder& builder, Block& block, const ProductStep& step, const RowClasses& classes);
/// Adds those terms to the accumulators, one by one, if the loop has the tile's first step.
Block add_head(LaunchBuilder& builder, const ProductStep& step, const Expr& head, const For& loop);

}  // namespace warploom
