#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

// Questions about the steps that `with_segmented_products` gives, and about their gradients.

/// Of a sum over segments, in which each row of the target takes its terms from the one segment that holds it.
struct Rows {
  Index segment;
  Expr row;  ///< A variable.
  Expr begin;
  Expr end;
  std::string owner;
  Guards others;
};
std::optional<Rows> rows_of(const Step& step);

/// Without each test that a row has an owner where a segment's bounds say so.
Guards without_owner_tests(Guards guards);

/// Takes out the elementwise steps after that sum which can run in its nest, and returns them in terms of its indices.
Steps take_epilogue(Steps& steps, std::size_t position, const Rows& rows);
/// What such a step gives in a row of the segment, and in a row of none.
Expr value_inside(const Step& step, const Rows& rows);
Expr value_outside(const Step& step, const Rows& rows);

}  // namespace warploom::gradient
