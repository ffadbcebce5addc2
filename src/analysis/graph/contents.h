#pragma once

#include "analysis/graph/nodes.h"

namespace warploom {

/// What the stores so far have left in one array.
struct Contents {
  Buffer buffer;
  bool starts_undefined = false;
  std::vector<Result> stores;  ///< Oldest first. A later one may cover part of an earlier one.
};

void write(Contents& contents, Result store, const Ranges& ranges);
/// The element's value now. Absent if some store's subscripts cannot be solved for it.
Expr read(GraphDraft& draft, const Contents& contents, const Expr& element, const Ranges& ranges);
/// Whether no two of the stores share an element.
bool are_disjoint(const std::vector<Result>& stores, const Ranges& ranges);

}  // namespace warploom
