#include <algorithm>
#include <cmath>
#include <numeric>

#include "schedule/tile/model.h"

namespace warploom {
namespace {

// For one multiprocessor, in cycles or bytes a cycle. Those of the paths with a producer were fitted to timings of an
// H100; docs/performance.md has the method.
constexpr double shared_bandwidth = 128;
constexpr double feed_bandwidth = 87;
constexpr double store_bandwidth = 38;
constexpr double fetch_latency = 1400;
constexpr double start_cycles = 820;
constexpr double memory_start_cycles = 3200;
constexpr double cluster_cycles = 1500;
constexpr double team_cycles = 390;
constexpr double arrival_cycles = 1630;
constexpr double stream_cycles = 5000;
constexpr double segment_cycles = 50;
constexpr double ragged_piece_bytes = 380;  // What the partial sectors at the ends of a row's piece cost the memory.
constexpr double power_share = 0.12;        // Clocks fall as shared memory draws power.
constexpr double cache_line_bytes = 128;
constexpr double launch_microseconds = 2;
constexpr double finish_microseconds = 2;

/// The largest of some limits, plus a little for those that come close to it, as none hides the others wholly.
double soft_max(double sharpness, std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, sharpness);
  return std::pow(sum, 1 / sharpness);
}

double real(std::int64_t count) { return static_cast<double>(count); }

/// What one block fetches in a step, in bytes weighted by how much they cost.
struct Traffic {
  double fetched = 0;
  double zero_filled = 0;  ///< Rows past an array's end, which are slower than real ones.
  double issuing = 0;      ///< Cycles of the bulk engine, which is slow on rows that start inside a pair of sectors.
  double staged = 0;       ///< Unweighted.
  double instructions = 0;
  double computed = 0;    ///< The bytes of `staged` that a prologue reads.
  double operations = 0;  ///< Of prologues and scales, for all lanes together.
};

Traffic traffic_of(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const TileForm& form = *problem.form;
  const bool has_several_waves = tiles_of(form, counts) * choice.split_k > problem.target->multiprocessors;
  Traffic traffic;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Traits& traits = problem.traits.operands[at];
    const Fetch fetch = fetch_for(problem, choice, at);
    const std::size_t axis = side_of(choice, form.operands[at].side);
    const int extent = axis == 0 ? choice.m : choice.n;
    const std::int64_t tiles = axis == 0 ? counts.rows : counts.columns;
    const double bytes = real(tile_bytes(problem, choice, at));
    const double filled = real(size_of(form.sides.at(form.operands[at].side))) / real(extent * tiles);
    const double line =
        std::gcd(static_cast<int>(bytes) / (fetch.depth_inner ? extent : choice.k), static_cast<int>(cache_line_bytes));
    const double straddling = fetch.packed ? 1
                              : traits.straddles && fetch.engine == Engine::bulk
                                  ? 1.4
                                  : 2 - real(traits.row_alignment) / cache_line_bytes;
    const double shared_by_cluster = axis == 1 && choice.cluster > 1 ? (has_several_waves ? 0.71 : 0.85) : 1;
    traffic.fetched += bytes * filled * straddling * (1 + 0.2 * (cache_line_bytes / line - 1)) * shared_by_cluster;
    traffic.zero_filled += bytes * (1 - filled) * (tiles == 1 ? 4.4 : 8);
    traffic.staged += bytes;
    const double per_line = !fetch.packed && traits.straddles ? (traits.row_alignment < 32 ? 5.3 : 3.1) : 1.5;
    traffic.issuing += bytes / cache_line_bytes * per_line / (axis == 1 ? choice.cluster : 1);
    const double run = fetch.packed ? problem.target->vector_bytes : real(traits.run_bytes);
    traffic.instructions += bytes / run / problem.target->lanes * (fetch.engine == Engine::async ? 1 : 4);
    // Where no neighbours in the tile are neighbours in memory, each element is a request of its own.
    if (!fetch.packed && !traits.inner) traffic.instructions += extent * choice.k;
    if (!fetch.computed) continue;
    traffic.computed += bytes;
    traffic.operations += real(extent) * choice.k * traits.operations * choice.warps.at(1 - axis);
  }
  for (const FormProduct& product : form.products)
    traffic.operations += !product.scale ? 0 : choice.m * choice.n * (scales_each_column(problem, choice) ? 4 : 1);
  return traffic;
}

/// The cycles that a block's step takes of its multiprocessor, while `busy` multiprocessors share the cache.
double step_cycles(const TileProblem& problem, const TileChoice& choice, const Traffic& traffic, double busy,
                   double together) {
  const Target& target = *problem.target;
  const Atom& atom = *choice.atom;
  const auto products = static_cast<double>(problem.form->products.size());
  const double warps = choice.warps[0] * choice.warps[1];
  const double matrix =
      products * choice.m * choice.n * choice.k / atom.products_per_cycle * std::max(1.0, 4 / warps / together);
  const double feed =
      traffic.fetched * soft_max(4, {1 / feed_bandwidth, busy * target.cycles_per_us / target.cache_bytes_per_us});
  // A product in flight holds a stage of its own.
  const double ahead = choice.stages - (atom.reads_shared ? 1.0 + (choice.stages < 4 ? 1 : 0) : 1.0);
  const double latency = fetch_latency / std::max(ahead, 0.5) / together;
  // One warp to a scheduler cannot issue in every cycle.
  const double plain = traffic.operations / (warps * together < 8 ? 50 : 90);
  if (atom.reads_shared) {
    const int rows_read = traffic.computed > 0 ? 0 : atom.m;
    const double read = products * choice.m / atom.m * (rows_read + choice.n) * choice.k * bytes_of(atom.operand) +
                        2 * traffic.computed;
    const double shared = (read + 0.77 * traffic.staged) / shared_bandwidth;
    const double engine = std::max((traffic.fetched + traffic.zero_filled) / feed_bandwidth, traffic.issuing);
    return soft_max(8, {std::max(matrix, shared), feed, engine, latency, plain}) + 0.25 * std::min(plain, matrix) +
           power_share * shared * busy / target.multiprocessors + 20;
  }
  double read =
      4.0 * fragment_registers(problem, choice) * warps * target.lanes * choice.k / depth_slice(problem, choice);
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    read *= reads_in_runs(problem, atom, fetch_for(problem, choice, at).depth_inner) ? 1 : 2;
  }
  const double shared = (read / (atom.scalar ? 2 : 1) + traffic.staged) / shared_bandwidth;
  const double stalls = warps * together < 8 ? 0.3 * matrix : 0;
  // Plain multiply-adds issue fastest where a warp's tile is taller than it is wide.
  const double reuse = atom.scalar && choice.m / choice.warps[0] <= choice.n / choice.warps[1] ? 1.09 : 1;
  return soft_max(4, {matrix * reuse + plain, shared, feed, latency}) + traffic.instructions + stalls + 100 / together;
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
  const int bytes = problem.traits.epilogue_bytes[2];
  if (bytes == 0 || choice.swapped) return 4 * bytes / store_bandwidth;
  const int threads = choice.warps[0] * choice.warps[1] * problem.target->lanes;
  const bool is_early =
      choice.atom->reads_shared && bytes * choice.m * choice.n / threads / 4 + 16 <= spare_registers(problem, choice);
  return (is_early ? 0.3 : 1.5) * bytes / store_bandwidth;
}

/// From a tile's last product to its last store.
double finish_cycles(const TileProblem& problem, const TileChoice& choice) {
  const TileForm& form = *problem.form;
  const double elements = std::min(real(choice.m), real(size_of(form.sides.at(side_of(choice, 0))))) * choice.n;
  double cycles = 140 + elements * (std::max(0, problem.traits.epilogue_operations - 1) / 100.0 +
                                    matrix_load_cycles(problem, choice));
  for (std::size_t at = 0; at < form.results.size(); ++at) {
    const Traits& traits = problem.traits.results[at];
    const StoreMode mode = store_for(problem, choice, at);
    const int size = bytes_of(form.results[at].target->type);
    const double line = std::gcd((traits.inner == side_of(choice, 0) ? choice.m : choice.chunk) * size,
                                 static_cast<int>(cache_line_bytes));
    const double bytes = elements * size;
    const double straddling = mode == StoreMode::bulk && traits.straddles && traits.row_alignment < 32 ? 1.7 : 1;
    cycles += bytes / store_bandwidth * straddling * (1 + 0.17 * (cache_line_bytes / line - 1));
    if (mode == StoreMode::shared)
      cycles += traits.run_bytes < 16 ? bytes * (1 / 50.0 + 0.2 / (choice.warps[0] * choice.warps[1])) : bytes / 192;
    cycles += 8 * elements * ragged_pieces(problem, choice, at);
    if (!traits.inner) cycles += 3 * elements;
    cycles += mode == StoreMode::direct
                  ? bytes / std::min(real(traits.run_bytes), direct_bytes(problem, choice, at)) / 4
                  : 30.0 * choice.n / choice.chunk;
  }
  return cycles;
}

/// What the last of `shares` blocks spends on a tile's sums before its epilogue, after publishing `published` shares.
double meeting_cycles(const TileProblem& problem, const TileChoice& choice, double published, double shares) {
  const TileForm& form = *problem.form;
  const double rows = std::min(real(choice.m), real(size_of(form.sides.at(side_of(choice, 0)))));
  const double share = rows * choice.n * bytes_of(choice.atom->accumulator) * real(std::ssize(form.products));
  return published * (arrival_cycles + share / 20) + share * shares / 46;
}

/// The bytes that the main launch moves through memory, and the time of the launches around it.
std::pair<double, double> memory_traffic(const TileProblem& problem, const TileChoice& choice) {
  const TileForm& form = *problem.form;
  const double batch = real(size_of(form.batch));
  double moved =
      problem.traits.epilogue_bytes[2] * real(tiles_of(form, {size_of(form.sides[0]), size_of(form.sides[1])}));
  double packing = 0;
  double written = 0;
  for (std::size_t at = 0; at < form.results.size(); ++at) {
    const double bytes = problem.traits.results[at].bytes;
    written += bytes;
    moved += bytes / bytes_of(form.results[at].target->type) * ragged_pieces(problem, choice, at) * ragged_piece_bytes;
  }
  if (problem.outlet == Outlet::shares) {
    // Shares are still in the cache when they are read again.
    packing += finish_microseconds + written * choice.split_k / problem.target->cache_bytes_per_us * 3;
  } else {
    moved += 0.83 * written;
    if (choice.finishes_apart) packing += launch_microseconds + 2 * written / problem.target->memory_bytes_per_us;
  }
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const double bytes = problem.traits.operands[at].bytes;
    const double packed =
        batch * real(size_of(form.sides.at(form.operands[at].side))) * real(size_of(form.depth)) * bytes_of(form.type);
    const bool is_packed = fetch_for(problem, choice, at).packed;
    moved += is_packed ? packed : bytes;
    if (is_packed) packing += launch_microseconds + (bytes + packed) / problem.target->memory_bytes_per_us;
  }
  return {moved, packing};
}

}  // namespace

std::int64_t tiles_of(const TileForm& form, const TileCounts& counts) {
  const double tiles = (form.segments ? 1 : real(size_of(form.batch))) * real(counts.rows) * real(counts.columns);
  return static_cast<std::int64_t>(std::min(tiles, 0x1p50));
}

double estimate_microseconds(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const Target& target = *problem.target;
  const TileForm& form = *problem.form;
  const std::int64_t work = tiles_of(form, counts) * choice.split_k;
  const double waves = real(divide_up(work, target.multiprocessors));
  const double busy = choice.stream_k ? target.multiprocessors : std::min<double>(real(work), target.multiprocessors);
  const Traffic traffic = traffic_of(problem, choice, counts);
  const double step = step_cycles(problem, choice, traffic, busy, std::min<double>(waves, choice.resident));

  double loop = real(divide_up(counts.steps, choice.split_k)) * step;
  double finish = finish_cycles(problem, choice);
  if (choice.split_k > 1 && !choice.finishes_apart) finish += meeting_cycles(problem, choice, 1, choice.split_k);
  if (form.segments) {
    // A tile is summed once more for each segment that starts inside it.
    const double tiles = real(side_of(choice, 0) == form.segments->side ? counts.rows : counts.columns);
    const double extra = real(size_of(form.batch) - 1) / tiles;
    const double visits = 1 + std::max(extra, std::min(std::ceil(extra), 1 / waves));
    loop = loop * visits + segment_cycles * real(size_of(form.batch));
    finish *= visits;
  }
  const double alone = loop + finish + (choice.atom->reads_shared ? 0 : fetch_latency);
  const bool overlaps = choice.teams > 1 || choice.resident > 1;
  const double tile = overlaps ? std::max(loop + 0.15 * finish, alone / 2) : alone;
  double computing = start_cycles + (waves - 1) * tile + alone;
  if (choice.stream_k) {
    const double filled = real(work) / target.multiprocessors - (waves - 1);
    // Blocks that are at different steps share less in the cache.
    computing += meeting_cycles(problem, choice, 2, 1 / filled + 1) - loop * (1 - 1.45 * filled);
  }

  const auto [moved, packing] = memory_traffic(problem, choice);
  const double moving = moved / target.memory_bytes_per_us * target.cycles_per_us + memory_start_cycles + 1.3 * finish;
  const double fixed = (choice.cluster > 1 ? cluster_cycles : 0) + (choice.teams > 1 ? team_cycles : 0) +
                       (choice.stream_k ? stream_cycles : 0) + traffic.fetched / 110 + (choice.swapped ? 10 : 0);
  return packing + (soft_max(4, {computing, moving}) + fixed) / target.cycles_per_us;
}

}  // namespace warploom
