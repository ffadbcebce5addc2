#pragma once

#include "common/problem.h"
#include "ir/sorts.h"
#include "schedule/scan/scan.h"

namespace warploom {

/// On a GPU, one block sorts up to so many keys in shared memory.
constexpr std::int64_t longest_block_sort = 4096;
/// On a CPU, counting the keys before each one is the fastest way for up to so many.
constexpr std::int64_t longest_counted_sort = 64;

/// A radix sort takes up to so many bits in a pass.
constexpr int most_digit_bits = 10;

/// For each key, how many equal ones come before it. That goes to `sort.target`, whose subscripts hold the key's index.
struct Ranks {
  Sort sort;
  Block reports;  ///< Of faults. They run once for each key.
};
/// As plain loops, which take a time that grows with the square of the keys.
Stmt rank_by_counting(const Ranks& ranks, Names& names);
/// Reads those back, if the keys are one digit.
std::optional<Ranks> match_ranks(const Stmt& nest, const Ranges& ranges);

/// A sort for each point of some maps.
struct SortNest {
  std::vector<const For*> maps;
  Sort sort;
};
std::optional<SortNest> match_sort_nest(const Stmt& nest);

/// An `i32` or `i64` that sorts as the key does.
Expr ordered_integer(const Expr& key);

/// The bits of a key that can differ: an `i32` or `i64` whose low `width` bits sort as it does, read as unsigned.
struct KeyBits {
  Expr bits;
  int width = 0;
};
KeyBits key_bits(const Expr& key, const Ranges& ranges);

/// An *entry* is a key with its index in the low bits, so that no two are equal.
Expr entry_of(const KeyBits& key, const Expr& index, int index_bits, Type type);
/// Each adds lets, and has the entries name their results. The sort is Batcher's odd-even merge sort.
void order_entries(Expr& low, Expr& high, Block& lets, Names& names);
void sort_entries(std::vector<Expr>& entries, Block& lets, Names& names);

/// For one thread: a radix sort, from the lowest byte up.
Block sort_by_digits(const Sort& sort, const Ranges& ranges, Names& names);

/// How a nest of sorts runs on a GPU.
struct SortSchedule {
  /// A power of two that bounds the keys, if a block sorts them by a bitonic network. 0 for a radix sort over the grid.
  std::int64_t network = 0;
  int kept = 0;             ///< Or a power of two that bounds the places, if lanes select those in their registers.
  int team = 1;             ///< The lanes of a row then.
  bool looks_back = false;  ///< Of ranks: the tiles are so few that each adds up the counts of those before it.
  ScanSchedule scan;        ///< Of a radix sort: for the scan of its counts.

  std::vector<Decision> decisions;
  std::vector<Decision> loops;
};

/// Whether lanes of a GPU can keep the first `places` keys in registers, and do better so than by sorting them all.
bool suits_selection(const KeyBits& key, std::int64_t extent, std::int64_t places);
/// Empty unless the nest is a sort.
std::optional<SortSchedule> choose_sort(const Block& nest, const Facts& facts, const Integers& values);
inline std::vector<Decision> decisions_of(const SortSchedule& schedule) { return schedule.decisions; }
std::string details_of(const SortSchedule& schedule);
/// Host statements: checks, workspace, and launches whose names start with `name`.
Block apply_sort(const Block& nest, const SortSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names);

}  // namespace warploom
