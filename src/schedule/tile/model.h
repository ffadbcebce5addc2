#pragma once

#include "common/producer.h"
#include "schedule/tile/packing.h"
#include "schedule/tile/tile_schedule.h"
#include "schedule/tile/traits.h"

namespace warploom {

/// What the form's results stand for.
enum class Outlet : std::uint8_t { results, packed_results, shares };

/// One product on one target, and what the user has fixed.
struct TileProblem {
  const Target* target = nullptr;
  const TileForm* form = nullptr;
  FormTraits traits;
  std::optional<int> stages;
  std::optional<StoreMode> store;
  bool always_packs = false;
  Outlet outlet = Outlet::results;
  std::optional<RowClasses> classes;  ///< The traits are then those of such tiles.
  /// What `boxes_along` has searched for: by group, extent and shortest run.
  mutable std::map<std::array<std::int64_t, 3>, Boxes> known_boxes;
};

/// The boxes of a tile of `extent` along one of the form's sides, or along `depth_group`.
Boxes boxes_along(const TileProblem& problem, std::size_t group, std::int64_t extent);
/// Whether the atom reads a shared tile of that order at full speed, and not element by element.
bool reads_in_runs(const TileProblem& problem, const Atom& atom, bool depth_inner);
Fetch fetch_for(const TileProblem& problem, const TileChoice& choice, std::size_t operand);
StoreMode store_for(const TileProblem& problem, const TileChoice& choice, std::size_t result);
/// For each of so many consuming threads.
int registers_beside_producer(const Target& target, int threads, Producer producer = Producer::bulk);
Producer producer_for(const TileProblem& problem, const TileChoice& choice);
/// Whether the producer's threads could copy the operand, as it lies, for an atom that reads shared memory.
bool can_copy_rows(const TileProblem& problem, const Atom& atom, std::size_t operand);
/// Of one operand's tile in shared memory.
std::int64_t tile_bytes(const TileProblem& problem, const TileChoice& choice, std::size_t operand);
/// How much of a step a warp holds in registers at once: enough for the widest loads that it can make.
/// An asynchronous atom with a computed operand takes at least two slices.
int depth_slice(const Atom& atom, int k, const Target& target, bool computes);
int depth_slice(const TileProblem& problem, const TileChoice& choice);
/// Whether some product's scale changes from one of the atom's columns to the next.
bool scales_each_column(const TileProblem& problem, const TileChoice& choice);
/// The registers that hold one slice of a step's operands.
int fragment_registers(const TileProblem& problem, const TileChoice& choice);
/// The registers that a thread has beyond those of its main loop.
int spare_registers(const TileProblem& problem, const TileChoice& choice);

/// Fills in the stages and the chunk. Returns why the choice cannot hold, or
/// null.
const char* complete(const TileProblem& problem, TileChoice& choice);

/// How many tiles a choice cuts the problem into.
struct TileCounts {
  std::int64_t rows = 1;  ///< Along the atom's rows. Rows and columns are rounded up to whole clusters in each class.
  std::int64_t columns = 1;
  std::int64_t steps = 1;
};
/// Not yet rounded.
TileCounts counts_of(const TileProblem& problem, const TileChoice& choice);
TileCounts in_whole_clusters(const TileCounts& counts, const TileChoice& choice);
/// The tiles of all batches.
std::int64_t tiles_of(const TileForm& form, const TileCounts& counts);
/// Whether neighbouring blocks go along a row of tiles, and so share the rows' operand, in place of down a band.
bool walks_by_rows(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts);
/// From the waves of tiles, the rate of each unit that a step needs, and the memory's bandwidth.
double estimate_microseconds(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts);

}  // namespace warploom
