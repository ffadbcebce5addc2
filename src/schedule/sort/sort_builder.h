#pragma once

#include "schedule/nest/domain.h"
#include "schedule/sort/sort.h"

namespace warploom {

/// What all ways to sort on a GPU start from. A *row* is one point of the maps around the sort.
class SortBuilder {
 public:
  SortBuilder(const Block& nest, const Facts& facts, Names& names);

  NestSchedule options = {.small = true};
  Draft draft;
  Sort sort;                     ///< In terms of maps that count from 0.
  std::optional<Block> ranking;  ///< If only ranks are wanted, the reports to make for each key.
  KeyBits key;
  Expr rows;
  Expr extent;

  /// Defines the maps' indices.
  Block at_row(const Expr& row) const { return decode(maps_, row); }
  Expr key_at(const Expr& index) const { return substitute(key.bits, {{sort.index->name, index}}); }
  /// Gives the key at `index` its place, if that is one of those wanted.
  Block put(const Expr& place, const Expr& index) const;
  /// Adds a launch to the host's statements.
  void add_launch(const std::string& name, const Expr& blocks, int threads, Block body, int resident = 0);

 private:
  std::vector<Index> maps_;
};

void build_network_sort(SortBuilder& builder, std::int64_t network, const std::string& name);
void build_selection(SortBuilder& builder, const SortSchedule& schedule, const std::string& name);
void build_radix_sort(SortBuilder& builder, const SortSchedule& schedule, const std::string& name);
/// Whether one launch had best find the ranks.
bool has_few_tiles(const SortBuilder& builder, const Integers& values);
ScanSchedule choose_scan_of_counts(const SortBuilder& builder, const Integers& values);

}  // namespace warploom
