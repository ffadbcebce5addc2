#include <algorithm>
#include <cmath>
#include <numeric>

#include "schedule/tile/step_cost.h"

namespace warploom {
namespace {

constexpr double round_cycles = 20;

/// What one more launch adds to a call, beyond its work.
double launch_microseconds(const Target& target) {
  return target.dependent_launch ? target.costs.dependent_launch_us : 2;
}

/// The widest store from an accumulator: a single element, if the result's neighbours are held by different lanes.
double direct_bytes(const TileProblem& problem, const TileChoice& choice, std::size_t result) {
  const std::size_t axis = problem.traits.results[result].inner == side_of(choice, 0) ? 0 : 1;
  const std::vector<Digit>& digits = choice.atom->c.dimensions[axis];
  const bool is_spread = !digits.empty() && digits.back().place == Place::lane;
  return is_spread ? bytes_of(problem.form->results[result].target->type) : 8;
}

/// How many pieces of misaligned rows a result is stored in, for each of its elements.
double ragged_pieces(const TileProblem& problem, const TileChoice& choice, std::size_t result) {
  const Traits& traits = problem.traits.results[result];
  if (!traits.inner || traits.run_bytes >= 16) return 0;
  const int piece = traits.inner == side_of(choice, 0) ? choice.m : choice.chunk;
  return piece < problem.form->sides.at(*traits.inner)[0].size ? 1.0 / piece : 0;
}

/// For each element. Swapped, a lane's neighbouring sums lie in different rows of the epilogue's matrices.
double matrix_load_cycles(const TileProblem& problem, const TileChoice& choice) {
  const TileCosts& costs = problem.target->costs;
  const int bytes = problem.traits.epilogue_bytes[2];
  if (bytes == 0 || choice.swapped) return 4 * bytes / costs.store_bandwidth;
  const int threads = choice.warps[0] * choice.warps[1] * problem.target->lanes;
  const bool is_early =
      choice.atom->reads_shared && bytes * choice.m * choice.n / threads / 4 + 16 <= spare_registers(problem, choice);
  return (is_early ? 0.3 : 2.5) * bytes / costs.store_bandwidth;
}

/// From a tile's last product to its last store.
double finish_cycles(const TileProblem& problem, const TileChoice& choice) {
  const TileForm& form = *problem.form;
  const TileCosts& costs = problem.target->costs;
  const double elements =
      std::min(real(choice.m), real(size_of(form.sides.at(side_of(choice, 0))))) * stored_columns(form, choice);
  double cycles = costs.finish_cycles + elements * (std::max(0, problem.traits.epilogue_operations - 1) / 100.0 +
                                                    matrix_load_cycles(problem, choice));
  for (std::size_t at = 0; at < form.results.size(); ++at) {
    const Traits& traits = problem.traits.results[at];
    const StoreMode mode = store_for(problem, choice, at);
    const int size = bytes_of(form.results[at].target->type);
    const double line = std::gcd((traits.inner == side_of(choice, 0) ? choice.m : choice.chunk) * size,
                                 static_cast<int>(cache_line_bytes));
    const double bytes = elements * size;
    const double straddling =
        mode == StoreMode::bulk && traits.straddles && traits.row_alignment < 32 ? costs.straddling_stores : 1;
    cycles += bytes / costs.store_bandwidth * straddling * (1 + costs.narrow_stores * (cache_line_bytes / line - 1));
    if (mode == StoreMode::shared)
      cycles += traits.run_bytes < 16
                    ? bytes * (1 / costs.shifting_bandwidth + 0.2 / (choice.warps[0] * choice.warps[1]))
                    : bytes / costs.staging_bandwidth;
    cycles += costs.ragged_piece_cycles * elements * ragged_pieces(problem, choice, at);
    // A class's results lie 16 bytes apart at most, so a warp's stores still share lines, and more so along its rows.
    if (!traits.inner) cycles += (choice.classes[0] > 1 ? 0.5 : choice.classes[1] > 1 ? 1.5 : 3) * elements;
    cycles += mode == StoreMode::direct
                  ? bytes / std::min(real(traits.run_bytes), direct_bytes(problem, choice, at)) / 4
                  : real(stored_columns(form, choice)) / choice.chunk * costs.chunk_cycles;
  }
  return cycles;
}

/// What classes of rows cost a tile.
struct ClassCosts {
  double head_cycles = 0;  ///< For the terms before the first aligned element.
  double step_factor = 1;
};

/// They cost more along the atom's columns, of which every warp reads all, each from a line of its own.
ClassCosts class_costs(const TileProblem& problem, const TileChoice& choice) {
  if (!problem.classes) return {};
  if (side_of(choice, problem.classes->side) == 0) return {3000, 1.02};
  return {3000.0 + 7 * choice.n * choice.warps[0], 1.04};
}

/// What the last of `shares` blocks spends on a tile's sums before its epilogue, after publishing `published` shares.
double meeting_cycles(const TileProblem& problem, const TileChoice& choice, double published, double shares) {
  const TileForm& form = *problem.form;
  const TileCosts& costs = problem.target->costs;
  const double rows = std::min(real(choice.m), real(size_of(form.sides.at(side_of(choice, 0)))));
  const double share = rows * choice.n * bytes_of(choice.atom->accumulator) * real(std::ssize(form.products));
  return published * (costs.arrival_cycles + share / costs.publish_bandwidth) + share * shares / costs.gather_bandwidth;
}

/// The bytes that the main launch moves through memory, and the time of the launches around it.
std::pair<double, double> memory_traffic(const TileProblem& problem, const TileChoice& choice,
                                         const TileCounts& counts) {
  const double launch = launch_microseconds(*problem.target);
  const TileForm& form = *problem.form;
  const TileCosts& costs = problem.target->costs;
  double moved =
      problem.traits.epilogue_bytes[2] * real(tiles_of(form, {size_of(form.sides[0]), size_of(form.sides[1])}));
  double packing = 0;
  double repacked = 0;
  double written = 0;
  for (std::size_t at = 0; at < form.results.size(); ++at) {
    const double bytes = problem.traits.results[at].bytes;
    written += bytes;
    moved +=
        bytes / bytes_of(form.results[at].target->type) * ragged_pieces(problem, choice, at) * costs.ragged_piece_bytes;
  }
  if (problem.outlet == Outlet::shares) {
    // Shares are still in the cache when they are read again.
    packing += launch + written * choice.split_k / problem.target->cache_bytes_per_us * costs.share_traffic;
  } else {
    const double deferred = std::min(written, real(problem.target->cache_bytes) / 2);
    moved += std::max(0.0, costs.written_bytes * written - costs.deferred_bytes * deferred);
    if (choice.finishes_apart) packing += launch + 2 * written / problem.target->memory_bytes_per_us;
  }
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const double bytes = problem.traits.operands[at].bytes;
    double points = real(size_of(form.sides.at(form.operands[at].side))) * real(size_of(form.depth));
    for (const FormIndex& index : form.batch)
      points *= mentions(form.operands[at].factor, index.name) ? real(index.size) : 1;
    const double elements = problem.traits.operands[at].packed_elements;
    const double packed = (elements > 0 ? elements : points) * bytes_of(form.type);
    const bool is_packed = fetch_for(problem, choice, at).packed;
    const Reuse reuse = reuse_of(problem, choice, counts, side_of(choice, form.operands[at].side));
    const Traits& traits = problem.traits.operands[at];
    const double repeated = cluster_size(choice) > 1 ? costs.cluster_rereads
                            : reuse.is_near          ? costs.near_rereads
                                                     : costs.far_rereads;
    const bool is_uneven = !is_packed && (traits.straddles || traits.run_bytes < 16);
    moved += (is_packed ? packed : bytes) * (1 + reuse.part * repeated + (is_uneven ? costs.uneven_reads : 0));
    if (is_packed) repacked += bytes + packed;
  }
  if (repacked > 0) packing += launch + repacked / problem.target->memory_bytes_per_us;
  return {moved, packing};
}

}  // namespace

TileCounts counts_of(const TileProblem& problem, const TileChoice& choice) {
  const auto count = [&](std::size_t group, int extent) {
    const TileForm& form = *problem.form;
    const Group& dims = group == depth_group ? form.depth : form.sides.at(group);
    const std::int64_t tiles = tile_count(dims, boxes_along(problem, group, extent));
    const bool has_ranges = form.rounds && mentions(variable(form.rounds->index), dims);
    return has_ranges ? tiles_in_rounds(tiles, size_of(dims), size_of(form.batch)) : tiles;
  };
  return {count(side_of(choice, 0), choice.m), count(side_of(choice, 1), choice.n), count(depth_group, choice.k)};
}

TileCounts in_whole_clusters(const TileCounts& counts, const TileChoice& choice) {
  return {round_up(counts.rows, choice.cluster[0] * choice.classes[0]),
          round_up(counts.columns, choice.cluster[1] * choice.classes[1]), counts.steps};
}

std::int64_t tiles_of(const TileForm& form, const TileCounts& counts) {
  const double tiles = (form.rounds ? 1 : real(size_of(form.batch))) * real(counts.rows) * real(counts.columns);
  return static_cast<std::int64_t>(std::min(tiles, 0x1p50));
}

bool walks_by_rows(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  if (!choice.atom->reads_shared) return false;
  const TileForm& form = *problem.form;
  const bool is_one_wave = tiles_of(form, counts) * choice.split_k <= multiprocessors_for(*problem.target, choice);
  // A cluster already shares the columns' operand.
  if (is_one_wave && sharers_of(choice, 1) > 1) return true;
  const auto size = [&](std::size_t axis) { return size_of(form.sides.at(side_of(choice, axis))); };
  return (is_one_wave || counts.columns < problem.target->band - 1) &&
         size(0) * choice.cluster[0] > size(1) * choice.cluster[1];
}

double estimate_microseconds(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const Target& target = *problem.target;
  const TileForm& form = *problem.form;
  const TileCosts& costs = problem.target->costs;
  const std::int64_t work = tiles_of(form, counts) * choice.split_k;
  const double waves = real(divide_up(work, multiprocessors_for(target, choice)));
  const double busy =
      choice.stream_k ? target.multiprocessors : std::min<double>(real(work), multiprocessors_for(target, choice));
  const double step = step_cycles(problem, choice, counts, busy, std::min<double>(waves, choice.resident));

  const ClassCosts classes = class_costs(problem, choice);
  const double loop = real(divide_up(counts.steps, choice.split_k)) * step * classes.step_factor;
  const bool meets = choice.split_k > 1 && !choice.finishes_apart;
  const double meeting = meets ? meeting_cycles(problem, choice, 1, choice.split_k) : 0;
  const double finish = finish_cycles(problem, choice) + meeting + classes.head_cycles;
  const double alone = loop + finish + (has_producer(choice) ? 0 : fetch_latency);
  const bool overlaps = choice.teams > 1 || choice.resident > 1;
  const double tile = overlaps ? std::max(loop + costs.exposed_finish * finish, alone / 2) : alone;
  double computing = costs.start_cycles + (waves - 1) * tile + alone;
  if (fills_pairs(problem, choice, counts)) computing += costs.paired_start_cycles;
  if (choice.atom->reads_shared && !choice.stream_k && waves > 1) {
    const double in_last_wave = real(work) - (waves - 1) * busy;
    computing -=
        real(divide_up(counts.steps, choice.split_k)) * (step - step_cycles(problem, choice, counts, in_last_wave, 1));
  }
  if (choice.stream_k) {
    const double filled = real(work) / target.multiprocessors - (waves - 1);
    computing += meeting_cycles(problem, choice, 2, 1 / filled + 1) - loop * (1 - costs.streamed_steps * filled);
  }

  const auto [moved, packing] = memory_traffic(problem, choice, counts);
  const double places = waves * target.multiprocessors / (fills_pairs(problem, choice, counts) ? 1 : 2);
  const double idle = choice.atom->reads_shared ? 1 - real(work) / places : 0;
  const double moving = moved / target.memory_bytes_per_us * target.cycles_per_us * (1 + costs.idle_memory * idle) +
                        costs.memory_start_cycles + costs.finish_after_memory * finish +
                        costs.meeting_after_memory * meeting;
  const double first_stage = real(choice.m + choice.n) * choice.k * bytes_of(form.type) / costs.first_stage_bandwidth;
  const double fixed =
      (cluster_size(choice) > 1 ? costs.cluster_cycles + costs.cluster_block_cycles * cluster_size(choice) : 0) +
      (choice.teams > 1 ? costs.team_cycles : 0) + (choice.stream_k ? costs.stream_cycles : 0) +
      (choice.by_threads[0] || choice.by_threads[1] ? costs.copying_cycles : 0) + first_stage +
      (choice.swapped ? 10 : 0) + (form.rounds ? round_cycles * real(size_of(form.batch)) : 0);
  const double both = std::pow(std::pow(computing, 5) + std::pow(moving, 5), 0.2);
  return packing + (both + fixed) / target.cycles_per_us;
}

}  // namespace warploom
