#pragma once

#include "schedule/nest/chunks.h"

namespace warploom {

// Rows whose columns are summed in the same pass, as in a norm's gradient. A block takes many rows in turn, and each of
// its threads keeps the sums of its own columns in registers:
//
//   for g map { for c map { parts[g, c] = 0 }; for r in g..R step G sequential { ...; for c map { parts[g, c] += t } }
//   }

inline constexpr std::size_t most_column_sums = 3;

struct SummingTeam {
  int vector = 1;
  int threads = 1;
  int unroll = 1;
  int resident = 1;  ///< Teams on a multiprocessor.
};
/// `last` is the row's loop that adds to the sums. Empty if they do not fit a block's registers, or do not fill a warp.
std::optional<SummingTeam> summing_team(const For& last, std::size_t sums, const Facts& facts, const Integers& values,
                                        std::optional<int> threads);

/// Whether a row's statements are scalars and parallel loops along all of `columns`, and end with a map.
bool is_plain_row(const Block& body, const For& columns);
/// The arrays of such sums, if a point's body has that form.
std::set<std::string> column_sums_in(const Block& body);

}  // namespace warploom
