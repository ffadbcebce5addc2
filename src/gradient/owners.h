#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

// A loop may be in order only because two of its iterations could write one element. Once the last one to do so, the
// element's *owner*, has been found, the loop runs in parallel, and so does its gradient.

/// Ranges of rows that come from data.
struct Segments {
  std::string owner;  ///< An array with the last segment that holds each row, or a negative number.
  Index segment;
  Expr begin;
  Expr end;
  SourceSpan span;
  bool is_checked = false;  ///< Even the forward pass reports an overlap.
};

/// A statement that reports a fault if two of the segments overlap.
Stmt overlap_report(const Segments& segments, Symbols& symbols);
/// The arrays that a loop over segments only adds rows of its products to, at places that are data. Each row then adds
/// once, provided that no segments overlap.
NameSet scattered_sums(const Stmt& stmt);

/// The loop over rows, if the statement has the form `for e in 0..E { for m in starts[e]..starts[e + 1] { ... } }`,
/// and each row only replaces its own slice of the arrays outside, or adds to `scattered_sums`.
std::optional<For> rows_replaced_by(const Stmt& stmt, const Symbols& symbols);

/// Gives each scatter that replaces elements a guard in place of its loop.
///
///   before: for t in 0..T { y[at[t], d] = x[t, d] }
///   after:  last[at[t]] max= t; y[at[t], d] = x[t, d] where last[at[t]] == t
Steps with_last_writers(Steps steps, Symbols& symbols);

/// Gives each matrix product whose factor an owner picks the segments as an index, so that it and its gradients run a
/// segment at a time. Segments that overlap are then a fault, which `symbols` receives the test for.
///
///   before: z[m, n] = sum(x[m, k] * w[owner[m], n, k] for k)
///   after:  z[m, n] = sum(x[m, k] * w[e, n, k] if starts[e] <= m < starts[e + 1] for e, k)
Steps with_segmented_products(Steps steps, const std::vector<Segments>& all, Symbols& symbols);

}  // namespace warploom::gradient
