#pragma once

#include "analysis/graph/lone_product.h"
#include "ir/traverse.h"
#include "schedule/cpu/costs.h"

namespace warploom {

/// A matrix product on a CPU. Each thread takes tiles of the result. For each slice of the depth it packs the tile's
/// part of `b` once, into panels as wide as the atom; then it packs a few rows of `a` at a time, which stay in the
/// first cache while they meet every panel. Packing evaluates and widens a factor, so any factor will do.
/// A thin product uses each element of its large factor too seldom to pay for that, and reads it in place if it can.
struct PackedProduct {
  LoneProduct contraction;  ///< With `a` and `b` as the atom takes them, and each group's fastest index last.
  const Atom* atom = nullptr;
  std::int64_t rows = 0;  ///< Of a tile, at most.
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  bool a_along_depth = true;  ///< Which way packing runs through each factor.
  bool b_along_depth = false;
  bool a_in_place = false;  ///< Packed only where an atom's part of it is cut short or has no even strides.
  bool b_in_place = false;
  bool stores_along_rows = false;
  int threads = 1;
};

/// Absent if the nest is no matrix product, or too thin for packing to pay.
std::optional<PackedProduct> choose_packed_product(const Stmt& nest, const Costs& costs, const Team& team,
                                                   const Settings& settings);
std::vector<Decision> decisions_of(const PackedProduct& product);
std::vector<Decision> loops_of(const PackedProduct& product);
std::string describe(const PackedProduct& product);

/// The body of a launch. Adds its workspace to `host`.
Block apply_packed_product(const PackedProduct& product, const Facts& facts, Names& names, Block& host);

}  // namespace warploom
