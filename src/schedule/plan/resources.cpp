#include <algorithm>
#include <bit>
#include <numeric>

#include "analysis/terms.h"
#include "ir/digits.h"
#include "schedule/plan/masks.h"
#include "schedule/plan/model.h"
#include "schedule/tile/factors.h"
#include "schedule/tile/windows.h"

namespace warploom {
namespace {

/// For addresses, counters and a chunk of a result.
constexpr int spare_for_addresses = 32;
/// For an atom that reads registers: a slice of each operand, and the addresses of their copies.
constexpr int spare_for_fragments = 48;
constexpr std::int64_t barrier_bytes = 512;
constexpr std::int64_t tile_alignment = 1024;
constexpr std::int64_t vector_alignment = 128;
/// With more rows, warps lie along those instead of combining their totals through shared memory.
constexpr int most_exchanged_rows = 32;
/// For each thread: its rows' totals, in up to three types.
constexpr std::int64_t exchange_bytes = 64;

void add_effort(const Expr& expr, const Tiling& tiling, Bits tile, Effort& effort) {
  std::set<std::string> seen;
  // Only the few tiles on its edge evaluate a mask.
  const Expr inside = rewrite(expr, [&](const Expr& node) {
    return node->op == Op::select && all_bound_tiles(node->args[0], tiling) ? node->args[1] : node;
  });
  effort.operations += 1 + cost_of(inside) / 2.0;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::load || !seen.insert(node->name).second) return;
    const Bits moves = axes_in(node, tiling) & tile;
    effort.loads = true;
    // A thread's rows share a vector along the columns.
    if (moves == tile) effort.matrix_bytes += bytes_of(node->type);
    if (moves != tile && moves != 0 && !has(moves, main_task(tiling).rows))
      effort.matrix_bytes += (bytes_of(node->type) + 1) / 2;
  });
}

Effort effort_of(const Tiling& tiling, std::size_t at) {
  constexpr double operations_of_a_weight = 6;
  const Task& task = tiling.tasks[at];
  const Bits tile = bit(task.rows) | (task.columns == no_axis ? 0 : bit(task.columns));
  Effort effort;
  if (is_output(tiling, at)) {
    for (const Store& result : group_of(tiling, at).form.results) add_effort(result.value, tiling, tile, effort);
    // Results leave a chunk at a time.
    effort.matrix_bytes = 0;
  } else if (is_kind(tiling, at, TileValue::Kind::product)) {
    const TiledProduct& product = tiling.products[product_at(tiling, at)];
    for (std::size_t side = 0; side < 2; ++side) {
      if (product.on_chip.at(side))
        add_effort(product.form.operands[side].factor, tiling,
                   bit(axis_of_side(tiling, product, side)) | bit(product.depth), effort);
    }
  } else {
    add_effort(tiling.flow.values[at].term, tiling, tile, effort);
    effort.operations += tiling.flow.values[at].weight ? operations_of_a_weight : 0;
  }
  return effort;
}

/// Whether the threads that hold a tile of the atom's sums are those that it needs for the rows' operand.
bool lines_up(const Atom& atom, bool swapped) {
  const Layout& operand = swapped ? atom.b : atom.a;
  const std::size_t rows = swapped ? 1 : 0;
  return !operand.dimensions.empty() && same_threads(atom.c.dimensions[rows], operand.dimensions[0]) &&
         same_threads(atom.c.dimensions[1 - rows], operand.dimensions[1]);
}

/// Rows that lie along lanes make a thread's own sums neighbours in a row.
bool is_swapped(const Atom& atom) { return !atom.reads_shared && atom.c.dimensions[1].back().place == Place::lane; }

bool is_promoted(const TiledProduct& product, const Nesting& nesting, const Atom& atom) {
  return has_scale(product.form) || (atom.promote_every != 0 && has(nesting.loops, product.depth));
}

/// The columns that one instruction takes. A promoted sum would need the registers of the widest tile twice, so that
/// one is multiplied in halves.
int columns_of_atom(const Tiling& tiling, const TiledProduct& product, const Nesting& nesting, const Atom& atom,
                    int columns) {
  constexpr int widest = 256;
  const auto is_plain = [](const Operand& operand) { return static_cast<bool>(operand.source.element); };
  const bool may_halve = columns == widest && std::ranges::all_of(product.form.operands, is_plain) &&
                         tiling.axes[tiling.tasks[product.value].columns].dims.size() == 1;
  return may_halve && is_promoted(product, nesting, atom) ? columns / 2 : columns;
}

/// Finds the product's atom, and how the warps cover its tile.
bool cover_tile(const PlanProblem& problem, const Nesting& nesting, std::size_t at, const PlanChoice& choice,
                TileChoice& tile) {
  const Atom& family = *choice.family;
  const TiledProduct& product = problem.tiling->products[at];
  const Task& task = problem.tiling->tasks[product.value];
  const int rows = choice.tiles[task.rows];
  const int columns = choice.tiles[task.columns];
  const bool swapped = is_swapped(family);
  const int rows_of_a_warp = (swapped ? family.n : family.m) / family.warps;
  const int down = std::min(choice.warps / choice.warp_columns, rows / rows_of_a_warp);
  if (down == 0 || down % family.warps != 0 || choice.warps % down != 0 || rows % (down * rows_of_a_warp) != 0)
    return false;
  const int across = choice.warps / down;
  const auto atom = std::ranges::find_if(problem.atoms[at], [&](const Atom* own) {
    const int at_once = across > 1 ? columns : columns_of_atom(*problem.tiling, product, nesting, *own, columns);
    return (family.reads_shared ? own->n * across == at_once : own->n == family.n) && own->m == family.m &&
           own->strategy == family.strategy;
  });
  if (atom == problem.atoms[at].end() || columns % (across * (swapped ? (*atom)->m : (*atom)->n)) != 0) return false;
  tile = {.atom = *atom,
          .swapped = swapped,
          .bulk_fed = choice.bulk_fed,
          .m = swapped ? columns : rows,
          .n = swapped ? rows : columns,
          .k = choice.tiles[product.depth],
          .warps = swapped ? std::array{across, down} : std::array{down, across},
          .packs_awkward = !product.form.operands[0].raw && !product.form.operands[1].raw};
  const Expr& scale = product.form.products[0].scale;
  if (scale && (period_along(scale, product.form.depth[0].name) % tile.k != 0 || !has(nesting.loops, product.depth)))
    return false;
  return tile.k % tile.atom->k == 0 && tile.k * bytes_of(product.form.type) % 32 == 0 &&
         (tile.atom->promote_every == 0 || tile.k <= tile.atom->promote_every);
}

int warps_across(const TileChoice& tile) { return tile.warps.at(tile.swapped ? 0 : 1); }

bool choose_fetch(const PlanProblem& problem, std::size_t at, std::size_t side, const Fetch* lent,
                  ProductChoice& choice) {
  const TiledProduct& product = problem.tiling->products[at];
  const TileChoice& tile = choice.tile;
  const Operand& operand = product.form.operands[side];
  const std::size_t axis = axis_of_side(*problem.tiling, product, side);
  Fetch& fetch = choice.fetches.at(side);
  if (product.on_chip.at(side)) {
    fetch = {.held = side == 0 && product.source_rows[0] == axis && warps_across(tile) == 1 &&
                     lines_up(*tile.atom, tile.swapped)};
    return fetch.held || product.has_tile.at(side);
  }
  fetch = lent != nullptr ? *lent : fetch_for(problem.products[at], tile, side);
  // Only a lone product arranges its indices so that a repack never unfolds overlapping windows.
  const auto overlaps = [](const Window& window) { return window.span() < window.points(); };
  if (fetch.windows != 0 && std::ranges::any_of(windows_of(product.form, operand), overlaps)) return false;
  const int extent = extent_along(tile, side);
  const std::int64_t lead = fetch.depth_inner
                                ? tile.k / (fetch.computed ? operand.packing : 1)
                                : boxes_along(problem, axis, extent)[0] / (fetch.computed ? operand.side_packing : 1);
  const std::int64_t lead_bytes = lead * bytes_of(fetch.computed ? operand.raw->type : product.form.type);
  if (!has_producer(tile)) return lead_bytes % 16 == 0;
  // An atom that reads across lines must start at the beginning of one, or end within it.
  const std::int64_t line = std::gcd<std::int64_t>(lead_bytes, 128) / bytes_of(product.form.type);
  const std::int64_t own = side == 0 ? tile.atom->m : tile.atom->n;
  const bool starts_a_line = tile.bulk_fed || fetch.depth_inner || fetch.computed || own % line == 0 || line % own == 0;
  return lead_bytes % 32 == 0 && starts_a_line && (!fetch.packed || packed_rank(product.form, operand) <= 5);
}

const TileChoice& tile_like(const Tiling& tiling, const PlanChoice& choice, const Task& task) {
  const auto alike = std::ranges::find_if(tiling.products, [&](const TiledProduct& product) {
    const Task& own = tiling.tasks[product.value];
    return own.rows == task.rows && (task.columns == no_axis || own.columns == task.columns);
  });
  return choice.products[alike - tiling.products.begin()].tile;
}

/// How much of the results is in shared memory at a time.
struct Staging {
  int chunk_bytes = 0;  ///< Of each row.
  int sum_slots = 1;    ///< With two, a part of a shared sum may wait for its turn while the next one is worked out.
};

/// Returns the shared memory that the stores take.
std::int64_t choose_stores(const PlanProblem& problem, const Nesting& nesting, const Staging& staging,
                           PlanChoice& choice) {
  const Tiling& tiling = *problem.tiling;
  std::int64_t bytes = 0;
  std::int64_t last_bytes = 0;
  choice.stores.resize(tiling.groups.size());
  for (std::size_t at = 0; at < tiling.groups.size(); ++at) {
    const Task& task = tiling.tasks[tiling.flow.values.size() + at];
    const std::vector<Store>& results = tiling.groups[at].form.results;
    StoreChoice& store = choice.stores[at];
    store = {task.columns == no_axis ? 0 : choice.tiles[task.columns], {results.size(), StoreMode::direct}};
    if (task.columns == no_axis || !has_producer(choice)) continue;
    if (results[0].combine) {
      store.modes = {StoreMode::add};
      store.slots = staging.sum_slots;
      bytes += store.slots *
               round_up(std::int64_t{choice.tiles[task.rows]} * store.chunk * bytes_of(results[0].target->type),
                        tile_alignment);
      continue;
    }
    TileChoice tile = tile_like(tiling, choice, task);
    int element_bytes = 0;
    for (const Store& result : results) element_bytes += bytes_of(result.target->type);
    const bool in_chunks = warps_across(tile) == 1 && boxes_along(problem, task.columns, tile.n)[0] == tile.n;
    const int widest =
        std::max(16, static_cast<int>(std::bit_floor(static_cast<unsigned>(staging.chunk_bytes / element_bytes))));
    store.chunk = tile.chunk = in_chunks ? std::gcd(tile.n, widest) : tile.n;
    const int groups = std::max(1, tile.warps[0] / 4);
    const bool is_last = !tiling.flow.rounds && std::ranges::any_of(nesting.steps, [&](const PlanStep& step) {
      return step.kind == PlanStep::Kind::store && step.item == tiling.flow.values.size() + at;
    });
    for (std::size_t result = 0; result < results.size(); ++result) {
      store.modes[result] = store_for(problem.groups[at], tile, result);
      if (store.modes[result] == StoreMode::direct) continue;
      const std::int64_t group_bytes = tile.m / groups * tile.chunk * bytes_of(results[result].target->type);
      (is_last ? last_bytes : bytes) +=
          groups * round_up(group_bytes, tile_alignment) * (tile.chunk < tile.n ? 2 : 1) * choice.teams;
    }
  }
  // Such a block has one tile, so its last results can leave through the shared sum's operand.
  if (const auto shared = shared_value(tiling)) {
    const std::size_t at = product_at(tiling, *shared);
    if (tiling.products[at].on_chip[0] && !choice.products[at].fetches[0].held)
      last_bytes -= std::min(last_bytes,
                             operand_slots(tiling, at) * tile_bytes(problem.products[at], choice.products[at].tile, 0));
  }
  return bytes + last_bytes;
}

/// Loops that run one after the other, and stream tiles of one shape, do so through the same slots.
void share_buffers(const PlanProblem& problem, const Nesting& nesting, const std::vector<PlanStep>& steps,
                   PlanChoice& choice) {
  const auto shape_of = [&](const PlanStep& fetch) {
    const StagedOperand& operand = nesting.staged[fetch.item];
    const ProductChoice& product = choice.products[operand.product];
    const Fetch& own = product.fetches.at(operand.side);
    const TiledProduct& tiled = problem.tiling->products[operand.product];
    return std::tuple(operand.side, axis_of_side(*problem.tiling, tiled, operand.side), product.tile.k, tiled.form.type,
                      own.depth_inner, own.engine,
                      own.computed || own.engine == Engine::registers ? fetch.item : no_axis,
                      is_shared_by_cluster(problem, operand));
  };
  for (auto loop = steps.begin(); loop != steps.end(); ++loop) {
    share_buffers(problem, nesting, loop->body, choice);
    if (!is_plain_product_loop(*problem.tiling, *loop)) continue;
    const auto first = std::find_if(steps.begin(), loop, [&](const PlanStep& other) {
      return is_plain_product_loop(*problem.tiling, other) && shape_of(other.body[0]) == shape_of(loop->body[0]) &&
             shape_of(other.body[1]) == shape_of(loop->body[1]);
    });
    for (std::size_t at = 0; at < 2; ++at) choice.buffers[loop->body[at].item] = first->body[at].item;
  }
}

bool choose_stages(const PlanProblem& problem, const Nesting& nesting, const Staging& staging, PlanChoice& choice) {
  const Tiling& tiling = *problem.tiling;
  std::int64_t room = problem.target->shared_bytes - barrier_bytes - choose_stores(problem, nesting, staging, choice);
  if (choice.exchanges > 0) room -= exchange_bytes * choice.warps * problem.target->lanes;
  for (std::size_t at = 0; at < tiling.products.size(); ++at) {
    const ProductChoice& product = choice.products[at];
    for (std::size_t side = 0; side < 2; ++side) {
      if (tiling.products[at].on_chip.at(side) && !product.fetches.at(side).held)
        room -= round_up(tile_bytes(problem.products[at], product.tile, side), tile_alignment) * choice.teams *
                operand_slots(tiling, at);
    }
  }
  choice.buffers.resize(nesting.staged.size());
  std::iota(choice.buffers.begin(), choice.buffers.end(), 0);
  share_buffers(problem, nesting, nesting.steps, choice);
  std::array<std::int64_t, 3> bytes = {};
  for (std::size_t at = 0; at < nesting.staged.size(); ++at) {
    const auto& [product, side, rate] = nesting.staged[at];
    if (choice.buffers[at] == at)
      bytes.at(static_cast<std::size_t>(rate)) +=
          round_up(tile_bytes(problem.products[product], choice.products[product].tile, side), tile_alignment);
  }
  for (const StagedInput& input : choice.inputs) {
    const std::int64_t line = std::int64_t{choice.tiles[input.columns]} * bytes_of(input.element->type);
    bytes[0] += loops_reading(input, nesting) * (input.rows == no_axis
                                                     ? round_up(line, vector_alignment)
                                                     : round_up(line * choice.tiles[input.rows], tile_alignment));
  }
  const auto [each_step, each_tile, once] = bytes;
  room -= once;
  const bool produced = has_producer(choice);
  // Few rows gain more from another block on the multiprocessor than from a third large stage.
  constexpr std::int64_t large_step = 32 << 10;
  const std::int64_t most = produced                                                                           ? 6
                            : problem.target->async_copy && !(choice.exchanges > 0 && each_step >= large_step) ? 3
                                                                                                               : 2;
  // More slots for what a tile fetches let the producer start on the next one.
  const std::int64_t tile_slots = each_tile == 0 ? 1 : (room - problem.stages.value_or(2) * each_step) / each_tile;
  choice.tile_stages = static_cast<int>(std::clamp<std::int64_t>(tile_slots, 1,
                                                                 !produced || shared_value(tiling) ? 1
                                                                 : each_step == 0                  ? 4
                                                                                                   : 2));
  room -= each_tile * choice.tile_stages;
  choice.stages = problem.stages.value_or(static_cast<int>(each_step == 0 ? 2 : std::min(room / each_step, most)));
  const Target& target = *problem.target;
  const std::int64_t used = target.shared_bytes - room + choice.stages * each_step + tile_alignment;
  // The vendor's compiler is free to use all the registers that a thread may have.
  const int by_registers = target.register_file / (choice.warps * target.lanes * (target.thread_registers + 1));
  choice.together = produced ? 1
                             : static_cast<int>(std::clamp<std::int64_t>(target.resident_shared_bytes / used, 1,
                                                                         std::max(by_registers, 1)));
  return choice.stages >= 2 && choice.stages * each_step <= room;
}

bool fits_with_sum_slots(const PlanProblem& problem, const Nesting& nesting, int sum_slots, PlanChoice& choice) {
  const auto fits = [&](int chunk_bytes) { return choose_stages(problem, nesting, {chunk_bytes, sum_slots}, choice); };
  // Whole lines leave fastest, but not at the cost of a short pipeline.
  constexpr int ample_stages = 4;
  const int with_lines = fits(128) ? choice.stages : 0;
  if (with_lines >= ample_stages || !has_producer(choice)) return with_lines > 0;
  return fits(64) && (choice.stages > with_lines || fits(128));
}

bool fits_shared_memory(const PlanProblem& problem, const Nesting& nesting, PlanChoice& choice) {
  return (shared_value(*problem.tiling) && fits_with_sum_slots(problem, nesting, 2, choice)) ||
         fits_with_sum_slots(problem, nesting, 1, choice);
}

/// Follows which values are in registers at each step.
class RegisterCount {
 public:
  RegisterCount(const PlanProblem& problem, const Nesting& nesting, const PlanChoice& choice)
      : problem_(problem),
        tiling_(*problem.tiling),
        nesting_(nesting),
        choice_(choice),
        threads_(choice.warps * problem.target->lanes) {}

  /// `outer` are the values that are alive throughout.
  [[nodiscard]] int most_in(const std::vector<PlanStep>& steps, Bits outer, Bits started) const {
    int most = 0;
    for (auto step = steps.begin(); step != steps.end(); ++step) {
      if (step->kind == PlanStep::Kind::start) started |= bit(step->item);
      if (step->kind == PlanStep::Kind::start || step->kind == PlanStep::Kind::fetch ||
          step->kind == PlanStep::Kind::finish)
        continue;
      Bits alive = outer;
      for (auto later = step; later != steps.end(); ++later) alive |= held_for(*later) & started;
      most = std::max(most, step->kind == PlanStep::Kind::loop ? most_in(step->body, alive, 0)
                                                               : held_by(alive) + working_for(*step));
    }
    return most;
  }

 private:
  /// A weight takes the place of the terms that it is made of.
  [[nodiscard]] Bits held_for(const PlanStep& step) const {
    Bits uses = uses_of(tiling_, step);
    for (const std::size_t at : members_of(step.kind == PlanStep::Kind::update ? tiling_.tasks[step.item].follows : 0))
      uses |= is_kind(tiling_, at, TileValue::Kind::state) ? 0 : tiling_.tasks[at].needs;
    return uses;
  }

  [[nodiscard]] int elements_of(std::size_t rows, std::size_t columns) const {
    constexpr int lanes_down = 8;
    return columns == no_axis ? std::max(1, choice_.tiles[rows] / choice_.warps / lanes_down)
                              : choice_.tiles[rows] * choice_.tiles[columns] / threads_;
  }

  [[nodiscard]] int held_by(Bits values) const {
    int registers = 0;
    for (const std::size_t at : members_of(values)) {
      const Task& task = tiling_.tasks[at];
      const bool is_matrix = task.columns != no_axis && has(task.axes, task.columns);
      registers += elements_of(task.rows, is_matrix ? task.columns : no_axis) *
                   bytes_of(wide(tiling_.flow.values[at].total->type)) / 4;
    }
    return registers;
  }

  [[nodiscard]] int working_for(const PlanStep& step) const {
    const std::size_t at = step.item;
    const Task& task = tiling_.tasks[at];
    // Only some layouts let two loaded elements share a register.
    const int bytes = problem_.efforts[at].matrix_bytes * (choice_.family->reads_shared ? 1 : 2);
    if (!is_kind(tiling_, at, TileValue::Kind::product)) {
      const int elements = elements_of(task.rows, task.columns);
      if (is_output(tiling_, at)) return 0;
      // The vendor's compiler works on many of a reduction's terms at once.
      const bool copies_terms = tiling_.flow.values[at].weight && (task.needs & step.consumes) == 0;
      return elements * bytes / 4 + (copies_terms ? elements : elements / 8);
    }
    const std::size_t position = product_at(tiling_, at);
    const TiledProduct& product = tiling_.products[position];
    const auto& [tile, fetches] = choice_.products[position];
    const int parts = tile.atom->reads_shared ? tile.n / tile.atom->n / tile.warps[1] : 1;
    int registers = is_promoted(product, nesting_, *tile.atom) ? elements_of(task.rows, task.columns) / parts : 0;
    for (std::size_t side = 0; side < 2; ++side) {
      const int elements = elements_of(axis_of_side(tiling_, product, side), product.depth);
      if (!product.on_chip.at(side)) continue;
      // Where the operand is made of several tiles, one that it is the last to read frees its registers as it goes.
      const bool frees = std::popcount(task.needs) > 1 && task.follows == 0 && (task.needs & step.consumes) != 0;
      registers +=
          std::max(0, elements * (bytes_of(product.form.type) + (step.is_prepared ? 0 : bytes) - (frees ? 3 : 0)) / 4);
    }
    const int fragments = fragment_registers(problem_.products[position], tile);
    if (tile.atom->reads_shared) return registers + fragments;
    // AMD's compiler reads all of a step's slices before it multiplies the first.
    const Target& target = *problem_.target;
    if (!target.async_copy)
      return registers + fragments * tile.k / depth_slice(*tile.atom, tile.k, target, false) + spare_for_fragments;
    return registers + std::max(fragments + spare_for_fragments / 2, spare_for_fragments);
  }

  const PlanProblem& problem_;
  const Tiling& tiling_;
  const Nesting& nesting_;
  const PlanChoice& choice_;
  int threads_;
};

bool fits_registers(const PlanProblem& problem, const Nesting& nesting, PlanChoice& choice) {
  const Target& target = *problem.target;
  const int threads = choice.warps * choice.teams * target.lanes;
  int used = RegisterCount(problem, nesting, choice).most_in(nesting.steps, 0, 0) + spare_for_addresses;
  // A tile that passes through registers on its way to shared memory is held for a whole step, as is its address.
  for (const auto& [product, side, rate] : nesting.staged) {
    const ProductChoice& own = choice.products[product];
    if (rate == StagedOperand::Rate::step && own.fetches.at(side).engine == Engine::registers)
      used += static_cast<int>(tile_bytes(problem.products[product], own.tile, side) / threads / 2);
  }
  if (!choice.family->reads_shared) {
    const int spare = (choice.bulk_fed ? registers_beside_producer(target, threads, Producer::bulk)
                                       : std::min(target.thread_registers, target.register_file / threads)) -
                      used;
    choice.rotates =
        spare >= fragment_registers(problem.products[0], choice.products[0].tile) && choice.products.size() == 1;
    return spare >= 0;
  }
  // One instruction's registers must fit the equal share that each thread starts with.
  const auto fits_share = [&](const ProductChoice& product) {
    return product.tile.atom->n / 2 + spare_for_addresses <= target.register_file / (threads + 4 * target.lanes);
  };
  return used <= registers_beside_producer(target, threads,
                                           shared_value(*problem.tiling) ? Producer::sending : Producer::bulk) &&
         std::ranges::all_of(choice.products, fits_share);
}

}  // namespace

PlanProblem problem_of(const Tiling& tiling, const std::vector<Boxes>& boxes, const Facts& facts,
                       const Settings& settings) {
  PlanProblem problem = {.target = facts.target, .tiling = &tiling};
  problem.inputs = inputs_to_stage(tiling, facts);
  const bool always_packs = settings.contains("pack") && settings.at("pack") == "all";
  for (const TiledProduct& product : tiling.products) {
    const Task& task = tiling.tasks[product.value];
    problem.products.push_back(
        {.target = facts.target,
         .form = &product.form,
         .traits = traits_of(product.form, {boxes[task.rows], boxes[task.columns]}, boxes[product.depth], facts),
         .always_packs = always_packs});
    std::vector<const Atom*>& atoms = problem.atoms.emplace_back();
    for (const Atom& atom : facts.target->atoms) {
      if (atom.operand == product.form.type && !atom.opaque) atoms.push_back(&atom);
    }
    std::array<Bits, 2>& moves = problem.operand_axes.emplace_back();
    for (std::size_t side = 0; side < 2; ++side)
      moves.at(side) = axes_in(product.form.operands[side].factor, tiling) | bit(axis_of_side(tiling, product, side));
  }
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    const Task& task = tiling.tasks[at];
    problem.efforts.push_back(is_output(tiling, at) || has(tiling.live, at) ? effort_of(tiling, at) : Effort());
    if (!is_output(tiling, at)) {
      Effort& effort = problem.epilogues.emplace_back();
      if (const Expr& epilogue = tiling.flow.values[at].epilogue; epilogue && has(tiling.live, at))
        add_effort(epilogue, tiling, bit(task.rows) | bit(task.columns), effort);
      continue;
    }
    const TileForm& form = group_of(tiling, at).form;
    problem.groups.push_back({.target = facts.target, .form = &form});
    if (reads_earlier_rounds(form)) problem.groups.back().store = StoreMode::direct;
    if (task.columns != no_axis)
      problem.groups.back().traits = traits_of(form, {boxes[task.rows], boxes[task.columns]}, {}, facts);
  }
  return problem;
}

const Boxes& boxes_along(const PlanProblem& problem, std::size_t axis, int tile) {
  const auto [entry, is_new] = problem.boxes.try_emplace({axis, tile});
  if (!is_new) return entry->second;
  const Tiling& tiling = *problem.tiling;
  // Rows in memory stay long enough for the bulk engine, and a product's terms lie along one dimension.
  constexpr std::int64_t shortest_row = 16;
  std::int64_t run = 1;
  for (std::size_t at = 0; at < tiling.products.size(); ++at) {
    const TiledProduct& product = tiling.products[at];
    if (product.depth == axis) run = std::max<std::int64_t>(run, tile);
    for (std::size_t side = 0; side < 2; ++side) {
      if (axis_of_side(tiling, product, side) == axis &&
          (side == 1 || problem.products[at].traits.operands[0].inner == 0))
        run = std::max(run, shortest_row);
    }
  }
  return entry->second = boxes_for(tiling.axes[axis].dims, tile, run);
}

bool is_shared_by_cluster(const PlanProblem& problem, const StagedOperand& operand) {
  return operand.rate == StagedOperand::Rate::step &&
         !has(problem.operand_axes[operand.product].at(operand.side), main_rows(*problem.tiling));
}

bool complete(const PlanProblem& problem, const Nesting& nesting, PlanChoice& choice) {
  const Tiling& tiling = *problem.tiling;
  choice.products.resize(tiling.products.size());
  for (std::size_t at = 0; at < tiling.products.size(); ++at) {
    if (!cover_tile(problem, nesting, at, choice, choice.products[at].tile)) return false;
  }
  if (shared_value(tiling) && !(choice.family->reads_shared && problem.groups.back().traits.results[0].bulk))
    return false;
  const Bits tiled = tiled_axes(tiling);
  choice.exchanges = 0;
  for (const std::size_t at : members_of(tiling.live)) {
    const Task& task = tiling.tasks[at];
    const bool crosses_lanes = is_kind(tiling, at, TileValue::Kind::reduction) && (task.over & tiled) != 0;
    const int across = crosses_lanes ? warps_across(tile_like(tiling, choice, task)) : 1;
    if (across > 1 && (has_producer(choice) || choice.tiles[task.rows] > most_exchanged_rows)) return false;
    choice.exchanges += across > 1 ? 1 : 0;
  }
  for (std::size_t at = 0; at < tiling.products.size(); ++at) {
    for (std::size_t side = 0; side < 2; ++side) {
      if (loan_to(nesting, at, side) == nullptr && !choose_fetch(problem, at, side, nullptr, choice.products[at]))
        return false;
    }
  }
  for (const auto& [at, side, staged, is_crossed] : nesting.loans) {
    const ProductChoice& lender = choice.products[nesting.staged[staged].product];
    const TileChoice& tile = choice.products[at].tile;
    // Groups of warps drift apart beside a producer, so one might zero what another still reads.
    if (tiling.products[at].masks.at(side) && has_producer(choice)) return false;
    Fetch lent = lender.fetches.at(nesting.staged[staged].side);
    lent.depth_inner = lent.depth_inner != is_crossed;
    std::array shape = {extent_along(lender.tile, nesting.staged[staged].side), lender.tile.k};
    if (is_crossed) std::ranges::reverse(shape);
    if (shape[0] < extent_along(tile, side) || shape[1] != tile.k ||
        !choose_fetch(problem, at, side, &lent, choice.products[at])) {
      return false;
    }
  }
  choice.overlaps = false;
  visit(nesting.steps, [&](const PlanStep& step) {
    choice.overlaps = choice.overlaps || (step.kind == PlanStep::Kind::loop && leading_steps(tiling, step) > 0);
  });
  choice.overlaps = choice.overlaps && choice.family->reads_shared &&
                    std::ranges::all_of(choice.products, [&](const ProductChoice& product) {
                      return product.tile.atom->promote_every == 0 || !product.fetches[0].held;
                    });
  choice.inputs.clear();
  for (const StagedInput& input :
       has_producer(choice) && !choice.overlaps ? problem.inputs : std::vector<StagedInput>()) {
    const auto fills_lines = [&](std::size_t axis) {
      return axis == no_axis || choice.tiles[axis] * bytes_of(input.element->type) % 32 == 0;
    };
    if ((input.axes & nesting.loops) != 0 && fills_lines(input.rows) && fills_lines(input.columns))
      choice.inputs.push_back(input);
  }
  if (!fits_registers(problem, nesting, choice)) return false;
  if (fits_shared_memory(problem, nesting, choice)) return true;
  return std::erase_if(choice.inputs, [](const StagedInput& input) { return input.rows != no_axis; }) > 0 &&
         fits_shared_memory(problem, nesting, choice);
}

}  // namespace warploom
