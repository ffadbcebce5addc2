#pragma once

#include "analysis/access.h"
#include "analysis/contraction.h"

namespace warploom {

/// Reads a product whose rows or columns are ranges that come from data, as in a mixture of experts:
///
///   for e in 0..E { for m in max(starts[e], 0)..min(starts[e + 1], M) { for n in 0..N {
///     decl acc: f32; acc = 0
///     for k in 0..K { acc += f32(x[m, k]) * f32(w[e, n, k]) }
///     y[m, n] = bf16(acc)
///   } } }
std::optional<Contraction> match_segments(const Stmt& nest);

/// Whether the nest's ranges start at 0 or later, and all its accesses are in bounds outside them too, where tiles
/// read.
bool may_run_whole(const Stmt& nest, const Segments& segments, const Premises& premises,
                   std::map<std::string, Buffer> buffers);

/// `match_contraction`, or else `match_segments`.
std::optional<Contraction> match_whole_or_segments(const Stmt& nest);

}  // namespace warploom
