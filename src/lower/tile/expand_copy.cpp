#include <fmt/format.h>

#include "ir/print.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

bool in_space(const TileLaunch& tiles, const View& view, Space space) {
  return buffer_of(tiles, view.element).space == space;
}

/// Of several threads that hold duplicates, holds for the first.
Expr is_first_holder(const TileLaunch& tiles, const Layout& layout) {
  if (opaque_slots(layout) > 1) return boolean(true);
  Expr first = boolean(true);
  for (const Place place : {Place::warp, Place::lane}) {
    const Expr& id = place == Place::warp ? tiles.warp : tiles.lane;
    Expr told_apart = 0;
    std::int64_t count = 1;
    for (const Digits& digits : layout.dimensions) {
      for (const Digit& digit : digits) {
        if (digit.place != place) continue;
        told_apart = told_apart + umod(udiv(id, digit.stride), digit.size) * digit.stride;
        count *= digit.size;
      }
    }
    if (count < (place == Place::warp ? warps_of(tiles) : tiles.target->lanes))
      first = both(first, equal(id, told_apart));
  }
  return first;
}

/// Leaves out the slots by which the spread overshoots its axes.
Expr is_in_tile(const TileLaunch& tiles, const Spread& spread, const Expr& slot) {
  const std::vector<Expr> coordinates = coordinates_of(spread.layout, holder_at(tiles, spread, slot));
  Expr inside = boolean(true);
  for (std::size_t dimension = 0; dimension < coordinates.size(); ++dimension) {
    const std::int64_t extent = tiles.scope.axes.at(spread.axes[dimension]);
    if (extent_of(spread.layout.dimensions[dimension]) > extent)
      inside = both(inside, less(coordinates[dimension], extent));
  }
  return inside;
}

Block move_element(const TileLaunch& tiles, const Copy& copy, const Spread& spread, const Expr& slot) {
  const auto here = [&](const Expr& expr) { return expr ? at_slot(tiles, expr, spread, slot) : boolean(true); };
  const Expr value = select(here(copy.source.where), here(copy.source.element), constant(copy.source.element->type, 0));
  return {
      only_if(here(copy.target.where), {{Store{here(copy.target.element), cast(copy.target.element->type, value)}}})};
}

Block move_run(TileLaunch& tiles, const Copy& copy, const Spread& spread, const Run& run, const Expr& slot) {
  const auto here = [&](const Expr& expr) { return at_slot(tiles, expr, spread, slot); };
  const std::int64_t bytes = run.width * bytes_of(copy.source.element->type);
  const bool loads = !copy.target.where;
  const RunClip clip =
      clip_of_run(loads ? copy.source.where : copy.target.where, spread.axes[run.dimension], run.width, tiles.scope)
          .value();
  const Expr to = address_of(here(copy.target.element));
  const Expr from = address_of(here(copy.source.element));
  if (copy.engine == Engine::async) {
    if (bytes < 4)
      throw Error(fmt::format("{} is not aligned enough for an asynchronous copy", print(copy.source.element)));
    const Expr valid = clip.count ? maximum(minimum(here(clip.count), run.width), 0) * (bytes / run.width) : bytes;
    return {effect("copy_async", {to, from, select(here(clip.whole), valid, 0)}, {bytes})};
  }
  if (run.width == 1) return move_element(tiles, copy, spread, slot);
  const Block whole = {effect("copy_bytes", {to, from}, {bytes})};
  if (!clip.count)
    return {only_if(here(clip.whole), whole, loads ? Block{effect("zero_bytes", {to}, {bytes})} : Block())};
  return {only_if(here(both(clip.whole, less_equal(run.width, clip.count))), whole,
                  unrolled(tiles, "e", run.width,
                           [&](const Expr& element) { return move_element(tiles, copy, spread, slot + element); }))};
}

Block move_runs(TileLaunch& tiles, const Copy& copy, const Spread& spread) {
  const Run run = widest_run(tiles, spread, copy);
  return unrolled(tiles, "i", slots_of(spread.layout) / run.width, [&](const Expr& index) -> Block {
    const Expr slot = index * run.width;
    return {only_if(is_in_tile(tiles, spread, slot), move_run(tiles, copy, spread, run, slot))};
  });
}

Block move_matrices(TileLaunch& tiles, const Copy& copy, const Spread& spread, const MatrixTransfer& transfer) {
  const bool loads = in_space(tiles, copy.source, Space::shared);
  const Expr& memory = (loads ? copy.source : copy.target).element;
  const Expr& held = (loads ? copy.target : copy.source).element;
  const std::int64_t slots = transfer.count * 4 / bytes_of(held->type);
  return unrolled(tiles, "i", slots_of(spread.layout) / slots, [&](const Expr& index) -> Block {
    const Holder holder = {tiles.warp, tiles.lane, index * slots};
    const Substitution axes = axes_at(spread, matrix_row(spread, transfer, holder, bytes_of(held->type)));
    const Expr row = address_of(in_shared(tiles, simplify(substitute(memory, axes), tiles.scope.ranges)));
    const Expr registers = address_of(at_slot(tiles, held, spread, holder.slot));
    return {effect(loads ? "load_matrices" : "store_matrices", {loads ? registers : row, loads ? row : registers},
                   {transfer.count, transfer.transposed ? 1 : 0})};
  });
}

/// `keep_loads_in_flight` takes the branches out of such a load, and a second, unclipped version would put one back.
bool is_branch_free_load(const TileLaunch& tiles, const Copy& copy, const Spread& spread) {
  if (tiles.target->async_copy || !copy.source.where || !in_space(tiles, copy.target, Space::registers)) return false;
  const Run run = widest_run(tiles, spread, copy);
  return run.width > 1 && !clip_of_run(copy.source.where, spread.axes[run.dimension], run.width, tiles.scope)->count;
}

Spread spread_for(const TileLaunch& tiles, const Copy& copy) {
  if (in_space(tiles, copy.target, Space::registers)) return spread_of(tiles, copy.target.element);
  if (in_space(tiles, copy.source, Space::registers)) return spread_of(tiles, copy.source.element);
  if (in_space(tiles, copy.target, Space::shared)) return spread_for_memory(tiles, copy.target.element, copy.source);
  if (in_space(tiles, copy.source, Space::shared)) return spread_for_memory(tiles, copy.source.element, copy.target);
  throw Error(fmt::format("one side of the copy to {} must be a tile", print(copy.target.element)));
}

/// Whether the shared tile may hold the bits of an `f32`. Only the bulk engine rounds as it copies.
bool is_unrounded(const TileLaunch& tiles, const Expr& element) {
  bool found = false;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* copy = as<Copy>(stmt);
    if (found || copy == nullptr || copy->target.element->name != element->name) return;
    found = copy->engine != Engine::bulk && copy->source.element->type == Type::f32;
  });
  return found;
}

/// Matrix instructions ignore the low bits of a `tf32`, which would truncate it.
Block round_to_tf32(TileLaunch& tiles, const Expr& tile) {
  const Spread spread = spread_of(tiles, tile);
  return unrolled(tiles, "i", slots_of(spread.layout), [&](const Expr& slot) -> Block {
    const Expr element = at_slot(tiles, tile, spread, slot);
    return {{Store{element, cast(Type::tf32, cast(Type::f32, element))}}};
  });
}

Block move_tile(TileLaunch& tiles, const Copy& copy) {
  if (copy.source.where && copy.target.where) throw Error("only one side of a copy may be clipped");
  if (copy.engine == Engine::realigned) throw Error("a realigned copy must fill a shared tile");
  const Spread spread = spread_for(tiles, copy);
  if (const std::int64_t slots = opaque_slots(spread.layout); slots > 1) {
    if (in_space(tiles, copy.source, Space::shared)) return load_fragments(tiles, copy);
    return store_fragments(tiles, copy, [&](const Expr& first) {
      return unrolled(tiles, "e", slots,
                      [&](const Expr& element) { return move_element(tiles, copy, spread, first + element); });
    });
  }
  if (const auto transfer = matrix_transfer(tiles, spread, copy)) return move_matrices(tiles, copy, spread, *transfer);
  if (in_space(tiles, copy.source, Space::shared) && in_space(tiles, copy.target, Space::global)) {
    if (Block stores = store_realigned(tiles, copy, spread); !stores.empty()) return stores;
  }

  Block moves = move_runs(tiles, copy, spread);
  if (is_branch_free_load(tiles, copy, spread)) return moves;
  const Expr& where = copy.source.where ? copy.source.where : copy.target.where;
  // A second, unclipped version pays only where it widens loads into registers. Elsewhere a clip is one predicate.
  const bool pays =
      where && in_space(tiles, copy.target, Space::registers) && widest_run(tiles, spread, copy).width > 1;
  if (const Expr inside = pays ? holds_everywhere(where, tiles.scope) : Expr()) {
    const Copy plain = {{copy.target.element}, {copy.source.element}, copy.engine};
    moves = {only_if(inside, move_runs(tiles, plain, spread), std::move(moves))};
  }
  if (in_space(tiles, copy.target, Space::registers)) return moves;
  return {only_if(is_first_holder(tiles, spread.layout), std::move(moves))};
}

}  // namespace

Block expand_copy(TileLaunch& tiles, const Copy& copy) {
  Block block = move_tile(tiles, copy);
  const Expr& target = copy.target.element;
  if (target->type == Type::tf32 && in_space(tiles, copy.target, Space::registers) &&
      in_space(tiles, copy.source, Space::shared) && is_unrounded(tiles, copy.source.element)) {
    append(block, round_to_tf32(tiles, target));
  }
  return block;
}

}  // namespace warploom
