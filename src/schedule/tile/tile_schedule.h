#pragma once

#include "schedule/tile/frame.h"
#include "schedule/tile/options.h"

namespace warploom {

/// How a result leaves the registers.
enum class StoreMode : std::uint8_t { direct, shared, bulk, add };

/// An operand whose misaligned rows the bulk engine reads where they lie. A tile's rows are `count` apart.
struct RowClasses {
  std::size_t side = 0;  ///< It is this side's only operand.
  int count = 1;
};

/// The choices that the cost model compares.
struct TileChoice {
  const Atom* atom = nullptr;
  bool swapped = false;   ///< The atom's rows run along the product's columns.
  bool bulk_fed = false;  ///< A producer fetches the operands of an atom that takes them from registers.
  int m = 0;              ///< The tile, along the atom's rows, its columns and the depth.
  int n = 0;
  int k = 0;
  std::array<int, 2> warps = {1, 1};
  int teams = 1;
  int resident = 1;                     ///< Blocks on one multiprocessor.
  std::array<int, 2> cluster = {1, 1};  ///< Its blocks along the atom's rows, and along its columns.
  int split_k = 1;
  bool stream_k = false;       ///< The last wave's steps are dealt evenly to all blocks.
  bool packs_awkward = false;  ///< Also repack the operands that could be read where they are, but slowly, or computed.
  AxisFlags by_threads = {};   ///< The producer's threads copy these operands.
  bool finishes_apart = false;  ///< Results, or the shares of a split sum, go to workspace for a launch after this one.
  bool in_classes = false;      ///< A misaligned operand is read in `RowClasses`.

  // What follows from those.
  std::array<int, 2> classes = {1, 1};  ///< How far apart a tile's rows are, and its columns.
  bool by_rows = false;                 ///< Tiles are walked row by row, not in bands.
  int stages = 0;
  int chunk = 0;  ///< Columns that the epilogue takes at a time.
  double microseconds = 0;
};

/// How an operand reaches its shared tile.
struct Fetch {
  Engine engine = Engine::registers;
  bool packed = false;            ///< A launch before this one writes it, aligned, to workspace.
  bool computed = false;          ///< The tile holds its raw load, and the factor is worked out in registers.
  bool held = false;              ///< It is made in the registers that the atom takes it from, and has no shared tile.
  bool depth_inner = true;        ///< Else it is contiguous along its side.
  int pitch_bytes = 16;           ///< Divides a packed row.
  bool has_small_offsets = true;  ///< If packed.
  std::size_t windows = 0;        ///< If packed: a hash of the subscripts that its windows are read at, or 0.
};

/// What the fitted cost model chooses for a lone product.
struct TileSchedule {
  TileForm form;
  TileChoice choice;
  std::shared_ptr<const Atom> atom;  ///< What `choice.atom` points to, since a schedule may outlive its target.
  std::array<Boxes, 2> side_boxes;   ///< By the form's sides.
  Boxes depth_boxes;
  std::vector<Fetch> fetches;     ///< By operand.
  std::vector<StoreMode> stores;  ///< By result.
  std::optional<RowClasses> classes;
  LaunchOptions options;
  bool rotated = false;  ///< A slice is multiplied while the next is read, from one step into the next too.
  Integers values;       ///< For scheduling the launches that repack.
  std::vector<Decision> decisions;
  std::vector<Settings> alternatives;
  Estimator estimator;
};

/// Empty if the product is better left to the schedule for plain loops. Throws if a setting cannot hold.
std::optional<TileSchedule> choose_tiles(const LoneProduct& lone, const Facts& facts, const Integers& values,
                                         const Settings& settings);

/// Whether a warp of its own fetches the operands. An atom that reads shared memory always has one.
inline bool has_producer(const TileChoice& choice) { return choice.atom->reads_shared || choice.bulk_fed; }
inline bool can_be_bulk_fed(const Atom& atom, const Target& target) {
  return target.bulk_copy && !atom.reads_shared && !atom.opaque && !atom.scalar;
}

inline int cluster_size(const TileChoice& choice) { return choice.cluster[0] * choice.cluster[1]; }

/// The blocks of a cluster that want the same tile of the operand of the atom's rows (0) or columns (1).
inline int sharers_of(const TileChoice& choice, std::size_t axis) { return choice.cluster.at(1 - axis); }

/// Those that clusters of this size can use. A cluster lies within one group of them, and larger ones leave some over.
inline int multiprocessors_for(const Target& target, int size) {
  const int usable = size > 2 ? target.multiprocessors * 10 / 11 : target.multiprocessors;
  return std::max(usable / size, 1) * size;
}
inline int multiprocessors_for(const Target& target, const TileChoice& choice) {
  return multiprocessors_for(target, cluster_size(choice));
}

/// The form's side that the atom's rows (0) or columns (1) run along.
inline std::size_t side_of(const TileChoice& choice, std::size_t axis) { return choice.swapped ? 1 - axis : axis; }

/// The columns of a tile's results.
inline int stored_columns(const TileForm& form, const TileChoice& choice) {
  return choice.n / static_cast<int>(pool_of(form));
}

/// The tile along one of the form's sides.
inline int extent_along(const TileChoice& choice, std::size_t side) {
  return side_of(choice, 0) == side ? choice.m : choice.n;
}

}  // namespace warploom
