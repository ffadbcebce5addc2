#pragma once

#include "gradient/owners.h"

namespace warploom::gradient {

struct Flattened {
  Steps steps;
  /// For each temporary, how many guards were open where it was declared. Every step that uses it starts with those.
  std::map<std::string, std::size_t> outer_guards;
  std::vector<Segments> segments;
};

/// Gives each store a step of its own. A parallel loop becomes an index of every step inside it, and an axis of every
/// temporary. The loops must have their kinds, and no two definitions may share a name.
///
///   before: for c in 0..C { decl s; s = 0; for t in 0..T { s = a[t, c] * s + 1 } }
///   after:  s[c] = 0; for t in 0..T { s[c] = a[t, c] * s[c] + 1 }
Flattened flatten(const Block& body, Symbols& symbols);

}  // namespace warploom::gradient
