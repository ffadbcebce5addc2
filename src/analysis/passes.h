#pragma once

#include "analysis/loop_forms.h"
#include "analysis/sites.h"

namespace warploom {

// The steps of `analyse`, in the order in which it first takes them. Each keeps the program's meaning, and all but the
// first and the last rely on no two definitions sharing a name.

/// Gives each buffer a name of its own, and each index and let a suffix: `i#3`.
Kernel make_names_unique(Kernel kernel);

/// Names each definition by its position, so that blocks which differ only in those names come out the same.
Block with_numbered_names(Block block);

/// In the units of `cost_of`.
constexpr int cheap_to_repeat = 12;

enum class Lets : std::uint8_t {
  indices,  ///< Only arithmetic on indices, so that integer sets see through it.
  cheap,    ///< Also those that are cheap to repeat, so that they do not tie statements together.
  free,     ///< Only those that cost nothing more in place.
};
/// Replaces lets by their values.
Kernel inline_lets(Kernel kernel, Lets which);

/// `s = s + x` becomes `s += x`; `if c { y = a } else { y = b }` becomes `y = a if c else b`; a loop of one iteration
/// becomes its body.
Kernel tidy_statements(Kernel kernel);

/// `if x > top { top = x }` becomes `top max= x`, and `seen = true` under a condition becomes `seen max= true`, where a
/// loop keeps returning to that element and does nothing else with it. Its iterations then need not run in order.
Kernel recognise_extremes(Kernel kernel);

/// Has a loop whose length is data run over the places that it reads, if data says where those start.
///
///   before: for i in 0..count[e] { y[start[e] + i] = x[start[e] + i] }
///   after:  for i in start[e]..start[e] + count[e] { y[i] = x[i] }
Kernel count_from_offsets(Kernel kernel);

/// Gives loops over segments and their rows one form: bounds that are read are spelled out, and maps stand inside.
///
///   before: for h in 0..H { for b { let first = start[b]; for i in first..start[b + 1] { ... } } }
///   after:  for b { for i in start[b]..start[b + 1] { for h in 0..H { ... } } }
Kernel expose_segments(Kernel kernel);

/// Replaces a load by the value that was last stored there, and drops a store that the same block repeats unread.
Kernel forward_stores(Kernel kernel);

/// Drops the stores that nothing reads, and moves each temporary into the innermost loop that it can be private to,
/// without the axes that it then does not need.
///
///   before: decl t: f32[N]; for i in 0..N { t[i] = 0 }; for i in 0..N { t[i] = x[i]; y[i] = t[i] * t[i] }
///   after:  for i in 0..N { decl t: f32; t = x[i]; y[i] = t * t }
Kernel shrink_temporaries(Kernel kernel);

/// Stores a temporary narrow if it is only ever read through one narrowing cast.
Kernel narrow_temporaries(Kernel kernel);

/// Stores the rows of a product over ranges from data before it scatters them, so that each part runs in parallel.
///
///   before: for e { for m in starts[e]..starts[e + 1] { y[token[m], d] += the sum over k of x[m, k] * w[e, d, k] } }
///   after:  the same loops with z[m, d] = ...; for m { if some range holds m { y[token[m], d] += z[m, d] } }
Kernel stage_scattered_products(Kernel kernel);

/// Turns a sum of products that is scattered to subscripts that can be solved into a gather. Any convolution
/// becomes one nest around one term, with the conditions that keep its windows inside their array around that term.
///
///   before: for p, r { y[2 * p + r, f] += x[p] * w[r, f] }
///   after:  for i, r { y[i, f] += x[(i - r) // 2] * w[r, f] if (i - r) % 2 == 0 and 0 <= (i - r) // 2 < P else 0 }
Kernel gather_scatters(Kernel kernel);

/// Gives each iteration of a map its own slice of the temporaries that would keep a product of narrow matrices in it
/// from becoming a nest of its own.
///
///   before: for i in 0..M { decl s: f32[N]; for j { s[j] = ... }; for d { ... s[j] * v[j, d] ... } }
///   after:  decl s: f32[M, N]; for i in 0..M { for j { s[i, j] = ... }; for d { ... s[i, j] * v[j, d] ... } }
Kernel expand_temporaries(Kernel kernel);

/// Splits each loop into as many as its dependences allow.
Kernel distribute_loops(Kernel kernel);

/// Moves map loops outside the reductions around them, and with `past` = `sequential` outside recurrences too.
Kernel hoist_maps(Kernel kernel, LoopKind past);

/// Holds in a private scalar an element that a loop keeps returning to, and leaves only the two matrices in a
/// product of narrow ones.
///
///   before: for k in 0..K { c[i, j] += alpha * a[i, k] * b[k, j] }
///   after:  decl acc; acc = 0; for k in 0..K { acc += a[i, k] * b[k, j] }; c[i, j] += alpha * acc if 0 < K else 0
Kernel promote_accumulators(Kernel kernel);

/// Gives a reduction its own nest and temporary, if a loop around it only repeats it, or if it is a product of narrow
/// matrices that its surroundings keep from being a product.
Kernel outline_reductions(Kernel kernel);

/// Where two of the program's nests compute the same temporary, keeps the first.
Kernel share_repeated_nests(Kernel kernel);

/// Computes an elementwise temporary where it is read, if that repeats little work.
Kernel inline_producers(Kernel kernel);

/// Joins nests that share their outer maps, and loops over one range, without losing parallelism or a matrix product.
Kernel fuse_loops(Kernel kernel);

/// Keeps in a scalar what each iteration of a recurrence reads back from the one before.
///
///   before: for t in 1..T { y[t] = a[t] * y[t - 1] }
///   after:  decl last; last = y[0]; for t in 1..T { y[t] = a[t] * last; last = y[t] }
Kernel carry_recurrences(Kernel kernel);

/// Leaves out of a constant fill the elements that are sure to be written again before any is read.
///
///   before: for i in 0..N { y[i] = 0 }; for i in 1..N { y[i] = x[i - 1] }
///   after:  for i in 0..N { if i == 0 { y[i] = 0 } }; for i in 1..N { y[i] = x[i - 1] }
Kernel trim_fills(Kernel kernel);

/// Declares `Space::global` each temporary that the host's statements share.
Kernel place_temporaries(Kernel kernel);

/// Drops the suffixes of `make_names_unique`, wherever that leaves no two names in a scope alike.
Kernel restore_names(Kernel kernel);

}  // namespace warploom
