#pragma once

#include "schedule/nest/domain.h"

namespace warploom {

/// A thread's share of a loop body: `count` chunks, each of `width` neighbouring values of one index.
struct Strip {
  Expr slot;  ///< The variable that counts the chunks.
  int count = 1;
  Expr valid;     ///< Whether this slot has a chunk.
  Expr complete;  ///< If present, says that every slot has one: a long strip then runs without its guards.
  Block lets;     ///< Define a valid slot's other indices, and `first`.

  int width = 1;  ///< If it is 1, `lets` defines every index and the rest is unused.
  std::string index;
  Expr first;                    ///< The index at the chunk's start.
  Expr element;                  ///< The variable that counts within a chunk.
  Expr extent;                   ///< Of the index.
  Expr premise = boolean(true);  ///< On the index: the body's accesses may be outside their arrays where it fails.
  bool ragged = false;           ///< A chunk may reach outside `0..extent`.
  /// If present, chunks start where this access is aligned, not where the index is a multiple of `width`.
  Expr anchor;
  bool in_order = false;  ///< A chunk may read what an earlier one wrote.
};

/// A domain cut into numbered chunks.
struct Chunks {
  std::vector<Index> indices;
  int width = 1;
  Expr anchor;
  Expr per_row;
  Expr count;
  Expr head;   ///< If present, the chunks are the whole ones of one row, and start after so many elements.
  Block lets;  ///< Define `head` and `count` then.
};
/// Lines the chunks up with the body's store, else with its first load.
Chunks cut_into_chunks(const Domain& domain, int width, Draft& draft);
/// Whether a chunk may reach outside its row.
bool is_ragged(const Chunks& chunks, const Facts& facts);
/// Leaves the ragged head and tail of a single row to `ends_of`, so that no chunk needs a path for them.
Chunks without_ends(Chunks chunks, Draft& draft);
/// Of the elements that `without_ends` left out, the numbers `first`, `first + gap` and so on.
Strip ends_of(const Chunks& chunks, const Expr& first, int gap, Draft& draft);
/// The chunks `first`, `first + gap` and so on.
Strip strip_of(const Chunks& chunks, const Expr& first, int gap, int count, Draft& draft);

}  // namespace warploom
