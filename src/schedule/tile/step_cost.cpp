#include "schedule/tile/step_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace warploom {
namespace {

// Bytes a cycle, for one multiprocessor.
constexpr double shared_bandwidth = 128;
constexpr double feed_bandwidth = 87;

/// The largest of some limits, plus a little for those that come close to it, as none hides the others wholly.
double soft_max(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

/// One operand's tile, as a step fetches it.
struct Staged {
  const Traits* traits = nullptr;
  Fetch fetch;
  std::size_t axis = 0;
  int extent = 0;
  double bytes = 0;
  double filled = 1;     ///< The part of it that lies inside the array, on average.
  double zeros = 0;      ///< The part that the bulk engine fills in, row by row.
  double narrowing = 0;  ///< By how much its rows are more than they would be if each were a whole line.
};

std::vector<Staged> staged_by(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const TileForm& form = *problem.form;
  std::vector<Staged> all;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const std::size_t side = form.operands[at].side;
    Staged& tile =
        all.emplace_back(&problem.traits.operands[at], fetch_for(problem, choice, at), side_of(choice, side));
    tile.extent = tile.axis == 0 ? choice.m : choice.n;
    const std::int64_t bytes = tile_bytes(problem, choice, at);
    tile.bytes = real(bytes);
    const std::int64_t size = size_of(form.sides.at(side));
    const std::int64_t count = tile.axis == 0 ? counts.rows : counts.columns;
    tile.filled = real(size) / real(tile.extent * count);
    // Tiles that only round a cluster up lie wholly outside, which costs the engine little.
    const bool is_rounded = choice.cluster.at(tile.axis) > 1 && form.sides.at(side).size() == 1;
    tile.zeros = is_rounded ? 1 - real(size) / real(round_up(size, tile.extent)) : 1 - tile.filled;
    const std::int64_t row = bytes / (tile.fetch.depth_inner ? tile.extent : choice.k);
    tile.narrowing = cache_line_bytes / real(std::gcd(row, static_cast<std::int64_t>(cache_line_bytes))) - 1;
  }
  return all;
}

/// Of prologues and scales. One warp to a scheduler cannot issue in every cycle.
double plain_cycles(const TileProblem& problem, const TileChoice& choice, const std::vector<Staged>& tiles,
                    double warps) {
  double operations = 0;
  for (const Staged& tile : tiles) {
    if (tile.fetch.computed)
      operations += real(tile.extent) * choice.k * tile.traits->operations * choice.warps.at(1 - tile.axis);
  }
  for (const FormProduct& product : problem.form->products)
    operations += !product.scale ? 0 : choice.m * choice.n * (scales_each_column(problem, choice) ? 4 : 1);
  // A step reads its scales and waits for its first elements, and few warps are there to fill that gap.
  constexpr double start_of_prologue = 380;
  const bool waits =
      choice.atom->reads_shared && std::ranges::any_of(tiles, [](const Staged& tile) { return tile.fetch.computed; });
  return operations / (warps < 8 ? 50 : 90) + (waits ? start_of_prologue : 0);
}

/// What a line's worth of a tile takes of the bulk engine, or of the threads that copy it.
double line_cycles(const TileCosts& costs, const Staged& tile) {
  const Traits& traits = *tile.traits;
  if (tile.fetch.engine == Engine::realigned) return costs.realigned_line_cycles;
  if (tile.fetch.engine == Engine::async)
    return traits.run_bytes < 16 ? costs.narrow_copied_line_cycles : costs.copied_line_cycles;
  if (tile.fetch.packed || !traits.straddles) return costs.line_cycles;
  return traits.row_alignment < 32 ? costs.split_sector_line_cycles : costs.straddling_line_cycles;
}

/// How much of a tile's requests can join a neighbour's. Clusters are dealt to the groups of multiprocessors in turn,
/// so those that end up together lie several apart in the order of tiles.
double joined_part(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, std::size_t axis) {
  if (choice.classes.at(1 - axis) > 1) return 0;  // Neighbours have other classes, and so other terms.
  const Reuse reuse = reuse_of(problem, choice, counts, axis);
  if (cluster_size(choice) == 1) return reuse.is_near ? reuse.part : 0;
  const TileCosts& costs = problem.target->costs;
  if (!walks_by_rows(problem, choice, counts)) {
    const double band = real(std::min<std::int64_t>(counts.rows, problem.target->band) / choice.cluster[0]);
    if (axis == 0) return reuse.part * costs.joined_in_bands;
    return std::max(0.0, 1 - costs.cluster_spacing / band);
  }
  return axis == 0 ? std::max(0.0, 1 - costs.cluster_spacing * (1 - reuse.part)) : 0;
}

double produced_step(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, double busy) {
  const Target& target = *problem.target;
  const Atom& atom = *choice.atom;
  const std::vector<Staged> tiles = staged_by(problem, choice, counts);
  const TileCosts& costs = problem.target->costs;
  const bool is_crowded = fills_pairs(problem, choice, counts);
  double requested = 0;
  double engine = 0;
  double threads = 0;
  double staged = 0;
  double computed = 0;
  double hottest = 0;
  for (const Staged& tile : tiles) {
    const bool is_in_lines = tile.fetch.packed || tile.traits->row_alignment == 128;
    const int blocks = sharers_of(choice, tile.axis);
    const double sharers = blocks == 2 ? 1 + costs.second_sharer : blocks;
    const double joined = joined_part(problem, choice, counts, tile.axis);
    requested += tile.bytes / std::pow(sharers, costs.multicast_cache_power) * tile.filled *
                 (is_in_lines ? 1 : costs.straddling_requests) * (1 + costs.narrow_requests * tile.narrowing) /
                 (1 + costs.joined_requests * joined);
    const double lines = tile.bytes / std::pow(sharers, costs.multicast_engine_power) / cache_line_bytes *
                         (1 + costs.narrow_lines * tile.narrowing);
    if (tile.fetch.engine == Engine::bulk) {
      const double real_line =
          line_cycles(costs, tile) / (1 + (is_in_lines ? costs.joined_lines : costs.joined_straddling_lines) * joined);
      engine +=
          lines *
          std::lerp(real_line, tile.fetch.depth_inner ? costs.zero_line_cycles : costs.clipped_line_cycles, tile.zeros);
    } else {
      threads += lines * line_cycles(costs, tile);
    }
    // A line is in one slice of the cache, which serves its readers one at a time.
    const double readers = std::min(real(tile.axis == 0 ? counts.columns : counts.rows), busy) / blocks;
    hottest = std::max(hottest, readers * (is_in_lines ? costs.reader_cycles : costs.straddling_reader_cycles));
    staged += tile.bytes;
    computed += tile.fetch.computed ? tile.bytes : 0;
  }
  const double products = real(std::ssize(problem.form->products));
  const int warps = choice.warps[0] * choice.warps[1];
  const double matrix = products * choice.m * choice.n * choice.k / atom.products_per_cycle *
                        (choice.teams > 1 ? costs.two_teams
                         : warps == 4     ? costs.lone_group
                                          : 1);
  const int rows_read = computed > 0 ? 0 : atom.m;
  const double read = products * choice.m / atom.m * (rows_read + choice.n) * choice.k * bytes_of(atom.operand);
  const double shared =
      (read + 2 * computed + costs.shared_fill * staged) / shared_bandwidth + costs.shared_copying * threads;
  const double cache = requested * busy * target.cycles_per_us / target.cache_bytes_per_us * costs.cache_time;
  // A product in flight holds a stage of its own.
  const double latency = costs.producer_latency / std::max(choice.stages - (choice.stages < 4 ? 2.0 : 1.0), 0.5) *
                         (1 + costs.cluster_latency * std::log2(cluster_size(choice)));
  const double plain = plain_cycles(problem, choice, tiles, warps);
  const double handover = costs.handover_cycles + (cluster_size(choice) > 1 ? costs.cluster_handover_cycles : 0);
  if (is_crowded) engine *= costs.paired_engines;
  return soft_max({std::max(matrix, shared), cache, hottest, engine, threads, latency, handover, plain}) +
         0.25 * std::min(plain, matrix) +
         (costs.power_share * shared + costs.cache_power_share * cache) * busy / target.multiprocessors +
         costs.step_cycles + (threads > 0 ? costs.copying_step_cycles : 0);
}

double register_step(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, double busy,
                     double together) {
  const Target& target = *problem.target;
  const Atom& atom = *choice.atom;
  const std::vector<Staged> tiles = staged_by(problem, choice, counts);
  const double warps = choice.warps[0] * choice.warps[1];
  double read =
      4.0 * fragment_registers(problem, choice) * warps * target.lanes * choice.k / depth_slice(problem, choice);
  double requested = 0;
  double staged = 0;
  double instructions = 0;
  for (const Staged& tile : tiles) {
    const Traits& traits = *tile.traits;
    const double straddling = tile.fetch.packed ? 1 : 2 - real(traits.row_alignment) / cache_line_bytes;
    requested += tile.bytes * tile.filled * straddling * (1 + 0.2 * tile.narrowing);
    staged += tile.bytes;
    const double run = tile.fetch.packed ? target.vector_bytes : real(traits.run_bytes);
    if (!choice.bulk_fed)
      instructions += tile.bytes / run / target.lanes * (tile.fetch.engine == Engine::async ? 1 : 4);
    // Where no neighbours in the tile are neighbours in memory, each element is a request of its own.
    if (!tile.fetch.packed && !traits.inner) instructions += tile.extent * choice.k;
    read *= reads_in_runs(problem, atom, tile.fetch.depth_inner) ? 1 : 2;
  }
  const double matrix = real(std::ssize(problem.form->products)) * choice.m * choice.n * choice.k /
                        atom.products_per_cycle * std::max(1.0, 4 / warps / together);
  const double feed =
      requested * soft_max({1 / feed_bandwidth, busy * target.cycles_per_us / target.cache_bytes_per_us});
  const double latency = fetch_latency / (choice.stages - 1) / together;
  const double shared = (read / (atom.scalar ? 2 : 1) + staged) / shared_bandwidth;
  const double stalls = warps * together < 8 ? 0.3 * matrix : 0;
  // Plain multiply-adds issue fastest where a warp's tile is taller than it is wide.
  const double reuse = atom.scalar && choice.m / choice.warps[0] <= choice.n / choice.warps[1] ? 1.09 : 1;
  // Wide elements are read one by one. That holds the matrix unit up unless the next slice is read ahead, and another
  // block works through this one's barriers.
  const bool reads_late =
      bytes_of(atom.operand) == 8 && !atom.scalar &&
      (choice.resident == 1 || spare_registers(problem, choice) < fragment_registers(problem, choice));
  const double plain = plain_cycles(problem, choice, tiles, warps * together);
  // Beside a producer, warps wait for their slot and not for each other.
  const double barrier = choice.bulk_fed ? 40 : 100 / together;
  // They also drift apart, so one's reads hide behind another's products.
  const double drift = choice.bulk_fed && is_narrow(atom.operand) ? 0.93 : 1;
  return soft_max({matrix * reuse * drift * (reads_late ? 1.18 : 1) + plain, shared, feed, latency}) + instructions +
         stalls + barrier;
}

}  // namespace

bool fills_pairs(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  return choice.atom->reads_shared &&
         2 * tiles_of(*problem.form, counts) * choice.split_k > multiprocessors_for(*problem.target, choice);
}

Reuse reuse_of(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, std::size_t axis) {
  const bool by_rows = walks_by_rows(problem, choice, counts);
  return {1 - 1 / real(readers_of(choice, counts, axis)), axis == 0 ? by_rows : !by_rows && choice.cluster[0] == 1};
}

double step_cycles(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, double busy,
                   double together) {
  return choice.atom->reads_shared ? produced_step(problem, choice, counts, busy)
                                   : register_step(problem, choice, counts, busy, together);
}

}  // namespace warploom
