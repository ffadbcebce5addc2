#pragma once

#include "analysis/graph/lone_product.h"
#include "schedule/restructure/isolate.h"

namespace warploom {

/// Statements as one nest: maps that count from 0, around what each of their points does.
struct JoinedNests {
  std::vector<Index> maps;
  Block body;
};

/// Moves outside all the statements each map that all their nests have, and that is a map there too.
///
///   before: for k in 0..N { for b in 0..B { ... }; for b in 0..B { for i { ... } } }
///   after:  for b in 0..B { for k in 0..N { ...; for i { ... } } }
JoinedNests join_nests(const Block& statements, Restructuring& context);

/// Goes through a triangle by columns instead of rows, where the rows then become a map.
///
///   before: for i in 0..N { for j in 0..i { below(i, j) }; diagonal(i) }
///   after:  for j in 0..N { diagonal(j); for i in j + 1..N map { below(i, j) } }
Block with_triangles_turned(const Block& block, Restructuring& context);

}  // namespace warploom
