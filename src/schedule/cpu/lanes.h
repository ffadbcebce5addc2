#pragma once

#include "ir/traverse.h"

namespace warploom {

/// Whether the iterations of a loop over `index` can run `body` in step: no loop or branch around a loop in it depends
/// on them, and its temporaries are scalars.
bool can_run_in_step(const Block& body, const std::string& index);

/// Moves a loop of at most `width` iterations inside all the loops of its body, as SIMD loops. A scalar that outlives
/// one of those becomes an array.
///
///   before: for c in c0..c1 { decl s; s = 0; for r in 0..R { s += x[r, c] }; y[c] = s }
///   after:  decl s: f32[width]; for c { s[c - c0] = 0 }; for r { for c { s[c - c0] += x[r, c] } }; for c { ... }
Block run_in_step(const For& loop, std::int64_t width, Names& names);

}  // namespace warploom
