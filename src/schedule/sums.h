#pragma once

#include "ir/evaluate.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {

// How the float sums of a loop nest round. A sum of many terms, added one by one, drifts by up to half a unit in the
// last place for each term. These rewrites keep its error to that of a pairwise sum.

/// So many terms may be added one by one.
constexpr std::int64_t terms_in_a_block = 32;

/// Writes each product that a reduction adds up as `fma(a, b, -0.0)`, which has the product's value. Lowering then
/// makes the sum its addend. No other product is fused, so each has the same value wherever it is written.
Block with_products_marked(const Block& nest);

/// About how many terms the nest's longest float sum has; for a bound loop, one thread's share of them.
double longest_sum(const Block& nest, const Integers& values, int lanes);

/// What a rewrite knows of the nest.
struct SumContext {
  const Ranges& ranges;
  Names& names;
  Integers few_trips;        ///< By index: the loops that are short in this call, whatever their bounds allow.
  bool on_gpu = false;       ///< Sums are then buffers in registers; on a CPU they are scalars.
  bool by_bindings = false;  ///< A bound loop may give each thread many iterations.
};

/// Carries the `f32` sums whose terms are cheap in `f64`, which makes the mean of equal values exact.
Block sum_in_f64(const Block& nest, const SumContext& context);

/// Cuts long sums into blocks. What the total cannot take of one block starts the next.
///
///   before: for k in 0..K { s += x[k] }
///   after:  decl part; part = 0
///           for k0 in 0..K step 32 {
///             for k in k0..min(k0 + 32, K) { part += x[k] }
///             let before = s; s += part; part = part - (s - before)
///           }
Block sum_in_blocks(const Block& nest, const SumContext& context);

/// Adds the cheap terms of unrolled loops as a balanced tree, which takes no more additions.
Block sum_in_pairs(const Block& nest, const SumContext& context);

}  // namespace warploom
