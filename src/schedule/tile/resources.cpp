#include <algorithm>
#include <bit>
#include <numeric>

#include "common/facts.h"
#include "schedule/tile/factors.h"
#include "schedule/tile/model.h"

namespace warploom {
namespace {

constexpr int line_bytes = 128;
/// For addresses, counters and a chunk of the epilogue.
constexpr int working_registers = 36;

int threads_of(const TileProblem& problem, const TileChoice& choice) {
  return choice.warps[0] * choice.warps[1] * problem.target->lanes;
}

std::int64_t stage_bytes(const TileProblem& problem, const TileChoice& choice) {
  std::int64_t bytes = 0;
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    const int extent = extent_along(choice, problem.form->operands[at].side);
    const int padding = choice.atom->opaque ? problem.target->vector_bytes * std::max(extent, choice.k) : 0;
    bytes += round_up(tile_bytes(problem, choice, at) + padding, 1024);
    const Fetch fetch = fetch_for(problem, choice, at);
    if (fetch.engine == Engine::realigned)
      bytes += problem.target->vector_bytes * (fetch.depth_inner ? extent : choice.k);
  }
  return bytes;
}

/// Whether the operand's raw load can be staged as it lies, and its factor worked out where the atom takes it from.
bool can_compute(const TileProblem& problem, const TileChoice& choice, std::size_t operand) {
  const Atom& atom = *choice.atom;
  const Traits& traits = problem.traits.operands[operand];
  if (atom.opaque || atom.scalar || !traits.inner || traits.run_bytes < problem.target->vector_bytes) return false;
  if (has_producer(choice) && !traits.bulk) return false;
  return !atom.reads_shared || side_of(choice, 0) == problem.form->operands[operand].side;
}

std::int64_t staging_bytes(const TileProblem& problem, const TileChoice& choice) {
  std::int64_t bytes = 0;
  for (std::size_t at = 0; at < problem.form->results.size(); ++at) {
    if (store_for(problem, choice, at) == StoreMode::direct) continue;
    const int groups = std::max(1, choice.warps[0] / 4);
    bytes +=
        groups * round_up(choice.m / groups * choice.chunk * bytes_of(problem.form->results[at].target->type), 1024);
  }
  return bytes * (choice.chunk < stored_columns(*problem.form, choice) ? 2 : 1) * choice.teams;
}

/// About one line of shared memory for each row, and a whole number of chunks. A warp must hold whole rows of the tile.
int chunk_for(const TileProblem& problem, const TileChoice& choice) {
  if (!choice.atom->reads_shared || pool_of(*problem.form) > 1) return stored_columns(*problem.form, choice);
  int bytes = 0;
  for (const Store& result : problem.form->results) bytes += bytes_of(result.target->type);
  // Each end of a misaligned row is a partial write, so such rows are kept as long as they can be.
  const auto is_misaligned = [&](const Traits& traits) {
    return traits.inner == side_of(choice, 1) && traits.run_bytes < 16;
  };
  const bool is_ragged = std::ranges::any_of(problem.traits.results, is_misaligned);
  if (is_ragged && choice.m * choice.n * choice.teams * bytes <= 64 << 10) return choice.n;
  const int chunk_bytes = (is_ragged ? 32 : 16) << 10;
  const int columns = std::min(line_bytes, chunk_bytes / (choice.m * choice.teams)) / bytes;
  const int wanted = std::clamp(static_cast<int>(std::bit_floor(static_cast<unsigned>(columns))), 8, 64);
  const int line = std::gcd(choice.n, wanted);
  int chunk = line;
  for (int wider = line; line < wanted && wider < 2 * wanted; wider += line)
    chunk = choice.n % wider == 0 ? wider : chunk;
  const Boxes boxes = boxes_along(problem, side_of(choice, 1), choice.n);
  return boxes[0] == choice.n || boxes[0] % chunk == 0 ? chunk : choice.n;
}

int register_limit(const TileProblem& problem, const TileChoice& choice) {
  const Target& target = *problem.target;
  const int threads = threads_of(problem, choice) * choice.teams;
  if (!has_producer(choice)) return std::min(target.thread_registers, target.register_file / threads / choice.resident);
  const Producer producer = producer_for(problem, choice);
  const int registers = registers_beside_producer(target, threads, producer);
  // Beside shifters, the vendor's compiler spills a lone group's sums well before its share is full.
  return producer == Producer::shifting && choice.teams == 1 ? std::min(registers, 200) : registers;
}

const char* check_threads(const TileProblem& problem, const TileChoice& choice) {
  for (std::size_t axis = 0; axis < 2; ++axis) {
    if (choice.by_threads.at(axis) && sharers_of(choice, axis) > 1) return "a cluster shares only bulk copies";
  }
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    if (choice.by_threads.at(side_of(choice, problem.form->operands[at].side)) &&
        !can_copy_rows(problem, *choice.atom, at)) {
      return "a producer's threads copy only plain rows, which wgmma can read in that order";
    }
  }
  return nullptr;
}

/// The points of a pool lie a whole number of instructions' registers apart, so that one thread holds them all.
const char* check_pool(const TileProblem& problem, const TileChoice& choice) {
  const Atom& atom = *choice.atom;
  const std::int64_t pool = pool_of(*problem.form);
  const bool holds = pool_of(problem.form->sides.at(side_of(choice, 1))) == pool && choice.warps[1] == 1 &&
                     !atom.opaque && !atom.scalar && choice.n % (pool * (atom.reads_shared ? 8 : atom.n)) == 0;
  return pool == 1 || holds ? nullptr : "a thread must hold all the sums that it pools";
}

const char* check_shape(const TileProblem& problem, const TileChoice& choice) {
  const Atom& atom = *choice.atom;
  const int bytes = bytes_of(atom.operand);
  if (choice.warps[0] % atom.warps != 0 || choice.m % (atom.m * choice.warps[0] / atom.warps) != 0 ||
      choice.n % (atom.n * choice.warps[1]) != 0 || choice.k % atom.k != 0) {
    return "the warps cannot cover the tile with whole instructions";
  }
  if (threads_of(problem, choice) * choice.teams > problem.target->max_block_threads / 2)
    return "a block would have too many threads";
  // Its epilogue is written out element by element, which the vendor's compiler is slow to digest.
  if (atom.opaque && choice.m * choice.n > 64 * threads_of(problem, choice))
    return "a library's fragments hold at most 64 sums a thread";
  if (choice.k * bytes % 32 != 0) return "a tile's depth must be a multiple of 32 bytes";
  if (atom.promote_every != 0 && choice.k > atom.promote_every)
    return "f8 sums must be promoted at least every 128 terms";
  for (const FormProduct& product : problem.form->products) {
    if (product.scale && atom.opaque) return "a library's fragments take no scale for each block of terms";
    if (product.scale && period_along(product.scale, problem.form->depth[0].name) % choice.k != 0)
      return "a step must lie within one block of a scale";
  }
  if (has_producer(choice) && problem.form->spreads_depth &&
      !divides_windows(problem.form->depth, boxes_along(problem, depth_group, choice.k))) {
    return "a bulk copy cannot clip the positions of a window";
  }
  if (problem.form->rounds && (choice.teams > 1 || cluster_size(choice) > 1))
    return "rows in ranges from data take neither teams nor clusters";
  if (!atom.reads_shared && (choice.teams > 1 || cluster_size(choice) > 1)) return "teams and clusters need wgmma";
  if (choice.bulk_fed &&
      (choice.warps[0] * choice.warps[1] % 4 != 0 || choice.m > 256 || choice.n > 256 || choice.k > 256))
    return "a producer serves whole groups of four warps, and tiles of at most 256 a side";
  if (atom.reads_shared && (choice.warps[1] != 1 || choice.m > 256 || choice.k > 256))
    return "bulk tiles have at most 256 rows and terms, and one column of warps";
  // One instruction's registers must fit the equal share that each thread starts with.
  const int threads = threads_of(problem, choice) * choice.teams +
                      (producer_for(problem, choice) == Producer::shifting ? 8 : 4) * problem.target->lanes;
  if (atom.reads_shared && choice.n / 2 + 32 > problem.target->register_file / threads)
    return "the instruction is too wide for so many warps";
  if (has_producer(choice) && choice.resident > 1) return "a block with a producer has its multiprocessor to itself";
  if (choice.teams > 1 && choice.warps[0] != atom.warps) return "a team is one group of warps";
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    const Operand& operand = problem.form->operands[at];
    const Fetch fetch = fetch_for(problem, choice, at);
    const std::int64_t lead = fetch.depth_inner
                                  ? boxes_along(problem, depth_group, choice.k)[0]
                                  : boxes_along(problem, operand.side, extent_along(choice, operand.side))[0];
    const std::int64_t lead_bytes = fetch.computed ? lead * bytes_of(operand.raw->type) /
                                                         (fetch.depth_inner ? operand.packing : operand.side_packing)
                                                   : lead * bytes;
    if (lead_bytes % (has_producer(choice) ? 32 : 16) != 0) return "an operand's contiguous side is too narrow";
    if (fetch.packed && has_producer(choice) && !problem.traits.operands[at].packs_for_bulk)
      return "a bulk copy has at most five dimensions, and strides of up to 8 along them";
    if (atom.reads_shared && !reads_in_runs(problem, atom, fetch.depth_inner))
      return "the instruction reads this type only along the depth";
    const std::size_t axis = side_of(choice, operand.side);
    const int sharers = sharers_of(choice, axis);
    const std::int64_t shared_rows =
        fetch.depth_inner ? extent_along(choice, operand.side) / (fetch.computed ? operand.side_packing : 1)
                          : choice.k / (fetch.computed ? operand.packing : 1);
    if ((axis == 1 || sharers > 1) && shared_rows % (8 * sharers) != 0)
      return "the tile does not divide among the cluster";
  }
  return nullptr;
}

/// The least box along a side's first index that keeps loads and stores wide.
std::int64_t shortest_run(const TileProblem& problem, std::size_t side) {
  const TileForm& form = *problem.form;
  const auto whole = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(form.sides.at(side)[0].size)));
  std::int64_t run = 1;
  for (const Traits& traits : problem.traits.operands)
    run = traits.inner == side || form.spreads_depth ? std::max(run, 32L / bytes_of(form.type)) : run;
  for (const Traits& traits : problem.traits.results) {
    if (traits.inner == side) {
      run = std::max(run, form.has_windows || traits.interleaves ? std::min(whole, 16L) : 16L);
    } else if (traits.interleaves) {
      run = std::max(run, std::min(whole, 8L));
    }
  }
  return run;
}

/// Each end of a misaligned row of the result is a partial write. Wider boxes have fewer ends, which is worth some
/// empty tiles, and fewer of those the longer the sum is.
Boxes widened(const TileProblem& problem, std::size_t side, std::int64_t extent, Boxes narrow) {
  constexpr double terms_for_the_ends = 300;
  const auto is_ragged = [&](const Traits& traits) {
    return traits.inner == side && traits.run_bytes < 16 && !traits.interleaves;
  };
  if (std::ranges::none_of(problem.traits.results, is_ragged)) return narrow;
  const Group& indices = problem.form->sides.at(side);
  const double most_tiles = static_cast<double>(tile_count(indices, narrow)) *
                            (1 + terms_for_the_ends / static_cast<double>(size_of(problem.form->depth)));
  for (std::int64_t run = 64; run > narrow[0] && narrow[0] < indices[0].size; run /= 2) {
    Boxes wide = boxes_for(indices, extent, run);
    if (static_cast<double>(tile_count(indices, wide)) <= most_tiles) return wide;
  }
  return narrow;
}

}  // namespace

bool reads_in_runs(const TileProblem& problem, const Atom& atom, bool depth_inner) {
  if (atom.scalar) return !depth_inner;
  return depth_inner || (atom.any_order && bytes_of(atom.operand) == 2 && (problem.target->matrix_load || atom.opaque));
}

std::int64_t tile_bytes(const TileProblem& problem, const TileChoice& choice, std::size_t operand) {
  const Operand& own = problem.form->operands[operand];
  const std::int64_t elements = extent_along(choice, own.side) * choice.k;
  const bool is_raw = own.raw && fetch_for(problem, choice, operand).computed;
  return is_raw ? elements / own.packing / own.side_packing * bytes_of(own.raw->type)
                : elements * bytes_of(problem.form->type);
}

bool scales_each_column(const TileProblem& problem, const TileChoice& choice) {
  const std::string& column = problem.form->sides.at(side_of(choice, 1))[0].name;
  return std::ranges::any_of(problem.form->products, [&](const FormProduct& product) {
    return product.scale && period_along(product.scale, column) % choice.n != 0;
  });
}

int depth_slice(const TileProblem& problem, const TileChoice& choice) {
  bool computes = false;
  for (std::size_t at = 0; choice.atom->reads_shared && at < problem.form->operands.size(); ++at)
    computes = computes || fetch_for(problem, choice, at).computed;
  return depth_slice(*choice.atom, choice.k, *problem.target, computes);
}

int depth_slice(const Atom& atom, int k, const Target& target, bool computes) {
  if (atom.reads_shared && computes) return k % (2 * atom.k) == 0 ? std::gcd(k / 2, 4 * atom.k) : atom.k;
  if (atom.reads_shared) return k;
  if (target.matrix_load || atom.opaque || atom.scalar) return atom.k;
  int held = 1;
  for (const Digit& digit : atom.a.dimensions[1]) held *= digit.place == Place::slot ? static_cast<int>(digit.size) : 1;
  return std::gcd(k, atom.k * std::max(1, target.vector_bytes / bytes_of(atom.operand) / held));
}

Boxes boxes_along(const TileProblem& problem, std::size_t group, std::int64_t extent) {
  const TileForm& form = *problem.form;
  if (group == depth_group && !form.spreads_depth) {
    Boxes boxes(form.depth.size(), 1);
    boxes[0] = extent;
    return boxes;
  }
  const Group& indices = group == depth_group ? form.depth : form.sides.at(group);
  if (indices.size() == 1) return {extent};
  const std::int64_t run = group == depth_group ? 1 : shortest_run(problem, group);
  Boxes& boxes = problem.known_boxes[{static_cast<std::int64_t>(group), extent, run}];
  if (boxes.empty()) boxes = widened(problem, group, extent, boxes_for(indices, extent, run));
  return boxes;
}

bool can_copy_rows(const TileProblem& problem, const Atom& atom, std::size_t operand) {
  const Traits& traits = problem.traits.operands[operand];
  // Only the bulk engine rounds to `tf32`.
  return atom.reads_shared && traits.in_rows && !problem.form->operands[operand].raw && atom.operand != Type::tf32 &&
         !problem.always_packs && reads_in_runs(problem, atom, traits.inner == depth_group);
}

Fetch fetch_for(const TileProblem& problem, const TileChoice& choice, std::size_t operand) {
  const TileForm& form = *problem.form;
  const Atom& atom = *choice.atom;
  const Traits& traits = problem.traits.operands[operand];
  const bool across = traits.inner.value_or(depth_group) != depth_group;
  if (choice.by_threads.at(side_of(choice, form.operands[operand].side)))
    return {.engine = traits.run_bytes < 8 ? Engine::realigned : Engine::async, .depth_inner = !across};
  if (problem.classes && problem.classes->side == problem.form->operands[operand].side) return {.engine = Engine::bulk};
  const bool is_awkward = traits.run_bytes < problem.target->vector_bytes || !reads_in_runs(problem, atom, !across);
  Fetch fetch = {.packed = problem.always_packs || traits.run_bytes == 0 || (is_awkward && choice.packs_awkward) ||
                           (atom.reads_shared && is_awkward) || (has_producer(choice) && !traits.bulk)};
  // With its smallest straddling operand aligned, the bulk engine keeps up with the others.
  const auto is_smaller = [&](const Traits& other) { return other.straddles && other.bytes < traits.bytes; };
  fetch.packed |= has_producer(choice) && choice.packs_awkward && traits.straddles &&
                  std::ranges::none_of(problem.traits.operands, is_smaller);
  if (form.operands[operand].raw) {
    fetch.computed = !problem.always_packs && !choice.packs_awkward && can_compute(problem, choice, operand);
    fetch.packed = !fetch.computed;
  }
  fetch.depth_inner = fetch.packed && !reads_in_runs(problem, atom, !across) ? across : !across;
  if (fetch.packed && (traits.windows != 0 || form.spreads_depth)) fetch.depth_inner = !form.spreads_depth;
  if (problem.classes) fetch.depth_inner = false;
  const bool is_async = problem.target->async_copy && (fetch.packed || traits.run_bytes >= 4);
  fetch.engine = has_producer(choice) ? Engine::bulk : is_async ? Engine::async : Engine::registers;
  if (!fetch.packed) return fetch;
  // Rows start on a cache line, unless they are so short that the padding would outweigh them.
  const Group& side = form.sides.at(form.operands[operand].side);
  const std::int64_t row_bytes = (fetch.depth_inner ? form.depth : side)[0].size * bytes_of(form.type);
  if (row_bytes >= 4 * line_bytes) fetch.pitch_bytes = line_bytes;
  fetch.windows = traits.windows;
  if (traits.packed_elements > 0) {
    const double padding = 1 + static_cast<double>(fetch.pitch_bytes) / static_cast<double>(row_bytes);
    fetch.has_small_offsets = traits.packed_elements * padding < small_limit;
    return fetch;
  }
  const double elements = static_cast<double>(size_of(form.batch)) * static_cast<double>(size_of(side)) *
                          static_cast<double>(size_of(form.depth));
  fetch.has_small_offsets = traits.windows == 0 && (elements * 16 < small_limit ||
                                                    (fetch.pitch_bytes == line_bytes && elements * 1.25 < small_limit));
  return fetch;
}

StoreMode store_for(const TileProblem& problem, const TileChoice& choice, std::size_t result) {
  const Traits& traits = problem.traits.results[result];
  const int bytes = bytes_of(problem.form->results[result].target->type);
  const bool whole_boxes = traits.inner != side_of(choice, 1) || choice.chunk * bytes % 16 == 0;
  const std::int64_t staged =
      static_cast<std::int64_t>(choice.m) * choice.chunk * bytes * std::ssize(problem.form->results);
  // Beside a producer the stages stay in use, and a whole tile's results would leave them too little room.
  const bool fits = staged <= problem.target->shared_bytes / (choice.bulk_fed ? 3 : 2);
  const bool may_be_bulk = (choice.atom->reads_shared || (choice.bulk_fed && fits)) && traits.bulk && whole_boxes &&
                           !problem.form->rounds &&
                           (choice.chunk == stored_columns(*problem.form, choice) ||
                            boxes_along(problem, side_of(choice, 1), choice.n)[0] == choice.n);
  if (!traits.inner || traits.interleaves || !whole_boxes || problem.store == StoreMode::direct)
    return StoreMode::direct;
  // The bulk engine writes row by row, where a warp's stores would join neighbouring rows into whole sectors.
  const StoreMode preferred = problem.store.value_or(traits.splits_sectors ? StoreMode::shared : StoreMode::bulk);
  if (may_be_bulk && preferred == StoreMode::bulk) return StoreMode::bulk;
  const bool is_wide_already = bytes >= 4 && traits.run_bytes >= 8;
  return fits && (problem.store || !is_wide_already) ? StoreMode::shared : StoreMode::direct;
}

int fragment_registers(const TileProblem& problem, const TileChoice& choice) {
  const Atom& atom = *choice.atom;
  int registers = 0;
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    const Operand& operand = problem.form->operands[at];
    const bool is_computed = operand.raw && fetch_for(problem, choice, at).computed;
    if (atom.reads_shared && !is_computed) continue;
    const std::size_t axis = side_of(choice, operand.side);
    const Layout& layout = axis == 0 ? atom.a : atom.b;
    std::int64_t slots = atom.opaque ? layout.dimensions[0][0].stride : 1;
    for (const std::vector<Digit>& digits : layout.dimensions) {
      for (const Digit& digit : digits) slots *= digit.place == Place::slot ? digit.size : 1;
    }
    const int groups = choice.warps.at(axis) / (axis == 0 ? atom.warps : 1);
    const int atoms = extent_along(choice, operand.side) / groups / (axis == 0 ? atom.m : atom.n) *
                      depth_slice(problem, choice) / atom.k;
    // A computed slice is held beside its raw elements, and beside the slice before while that is in flight.
    const int copies = atom.reads_shared ? 3 : is_computed ? 2 : 1;
    registers += static_cast<int>(slots) * atoms * bytes_of(atom.operand) / 4 * copies;
  }
  return registers;
}

int spare_registers(const TileProblem& problem, const TileChoice& choice) {
  const Atom& atom = *choice.atom;
  const TileForm& form = *problem.form;
  const int threads = threads_of(problem, choice);
  const int sums =
      choice.m * choice.n / threads * bytes_of(atom.accumulator) / 4 * static_cast<int>(form.products.size());
  int used =
      sums * (atom.promote_every != 0 || has_scale(form) ? 2 : 1) + (has_producer(choice) ? 0 : 16) + working_registers;
  const auto is_realigned = [](const Traits& traits) { return traits.inner && traits.run_bytes < 8; };
  // After the main loop, a class's head takes a register for each column, and then the epilogue may shift rows.
  used += std::max(choice.in_classes ? choice.n / 4 - 16 : 0,
                   atom.reads_shared && std::ranges::any_of(problem.traits.results, is_realigned) ? 16 : 0);
  if (has_scale(form) && !atom.reads_shared) used += 32;
  if (scales_each_column(problem, choice)) used += choice.n / choice.warps[1] / 4;
  for (std::size_t at = 0; at < form.operands.size() && !atom.reads_shared; ++at) {
    // A tile that passes through registers holds at least one for each run.
    const Fetch fetch = fetch_for(problem, choice, at);
    if (fetch.computed) used += 24;
    if (fetch.engine == Engine::bulk) continue;
    const std::int64_t run = fetch.packed ? 16 : problem.traits.operands[at].run_bytes;
    const std::int64_t runs = divide_up(tile_bytes(problem, choice, at), run * threads);
    used += static_cast<int>(fetch.engine == Engine::registers ? runs * (divide_up(run, 4) + 1) : runs / 2);
  }
  return register_limit(problem, choice) - used - fragment_registers(problem, choice);
}

const char* complete(const TileProblem& problem, TileChoice& choice) {
  const Target& target = *problem.target;
  if (const char* why = check_pool(problem, choice)) return why;
  if (const char* why = check_threads(problem, choice)) return why;
  if (const char* why = check_shape(problem, choice)) return why;
  choice.chunk = chunk_for(problem, choice);
  const std::int64_t stage = stage_bytes(problem, choice);
  const std::int64_t staging = staging_bytes(problem, choice);
  constexpr std::int64_t bookkeeping = 1024;
  const std::int64_t budget = std::min(
      target.shared_bytes, target.resident_shared_bytes / choice.resident - (target.async_copy ? bookkeeping : 0));
  // Without a producer, the epilogue reuses the stages' memory, unless the block goes on to another item or round.
  const std::int64_t room =
      (has_producer(choice) || choice.stream_k || problem.form->rounds ? budget - staging - 384 : budget) / stage;
  std::int64_t useful = has_producer(choice) ? 12 : target.async_copy ? 4 : 2;
  // Copies through L1 need room there while they are in flight, and it has what shared memory leaves.
  if (producer_for(problem, choice) == Producer::copying)
    useful = std::clamp<std::int64_t>((budget - (64 << 10) - staging) / stage, 4, useful);
  choice.stages = problem.stages.value_or(static_cast<int>(std::min(room, useful)));
  if (choice.stages > room || staging > budget || choice.stages < 2) return "the stages do not fit in shared memory";
  return spare_registers(problem, choice) >= 0 ? nullptr : "the tile does not fit in registers";
}

int registers_beside_producer(const Target& target, int threads, Producer producer) {
  const int registers = roles_for(target, threads, producer)[0].registers;
  return registers == 0 ? target.thread_registers : registers;
}

Producer producer_for(const TileProblem& problem, const TileChoice& choice) {
  if (!choice.by_threads[0] && !choice.by_threads[1]) return Producer::bulk;
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    if (fetch_for(problem, choice, at).engine == Engine::realigned) return Producer::shifting;
  }
  return Producer::copying;
}

}  // namespace warploom
