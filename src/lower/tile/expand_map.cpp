#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ir/print.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

/// The register tile of the statement that has the most axes.
Spread widest_spread(const TileLaunch& tiles, const Map& map) {
  Expr widest;
  const auto consider = [&](const Expr& node) {
    if (node->op != Op::load || buffer_of(tiles, node).space != Space::registers) return;
    if (buffer_of(tiles, node).layout.dimensions.empty()) return;
    if (!widest || node->args.size() > widest->args.size()) widest = node;
  };
  consider(map.target.element);
  visit(map.value, consider);
  if (!widest) throw Error(fmt::format("the map to {} needs a tile in registers", print(map.target.element)));
  return spread_of(tiles, widest);
}

Block each_slot(TileLaunch& tiles, const Map& map, const Spread& spread) {
  return unrolled(tiles, "i", slots_of(spread.layout), [&](const Expr& slot) -> Block {
    const auto here = [&](const Expr& expr) { return expr ? at_slot(tiles, expr, spread, slot) : expr; };
    return {only_if(here(map.target.where), {{Store{here(map.target.element), here(map.value), map.combine}}})};
  });
}

/// A clip on float values seldom holds, so one branch skips all of a thread's slots.
Expr holds_for_any_slot(const TileLaunch& tiles, const Expr& where, const Spread& spread) {
  std::vector<Expr> cases;
  Expr any = boolean(false);
  for (std::int64_t slot = 0; slot < slots_of(spread.layout); ++slot) {
    const Expr here = at_slot(tiles, where, spread, slot);
    if (std::ranges::count(cases, here) == 0) any = binary(Op::bit_or, any, cases.emplace_back(here));
  }
  return any;
}

/// Combines the element over the lanes and warps that hold the axes which `kept` lacks.
Block across_lanes(TileLaunch& tiles, const Map& map, const Expr& element, const Spread& spread, const Spread& kept) {
  Block block;
  for (std::size_t dimension = 0; dimension < spread.axes.size(); ++dimension) {
    if (std::ranges::count(kept.axes, spread.axes[dimension]) > 0) continue;
    for (const Digit& digit : spread.layout.dimensions[dimension] | std::views::reverse) {
      if (digit.place == Place::warp) append(block, across_warps(tiles, element, *map.combine, digit, kept));
      if (digit.place == Place::slot || digit.place == Place::warp) continue;
      if (digit.place != Place::lane)
        throw Error(fmt::format("the reduction to {} would cross fragments", print(map.target.element)));
      for (std::int64_t distance = digit.stride; distance < digit.stride * digit.size; distance *= 2) {
        append(
            block,
            each_slot(tiles, {{element}, call("shuffle_xor", element->type, {element, distance}), map.combine}, kept));
      }
    }
  }
  return block;
}

/// Folds a thread's own slots into a copy of the target, then the lanes that hold the folded axes.
Block reduce(TileLaunch& tiles, const Map& map, const Spread& spread, const Spread& kept) {
  Buffer partial = buffer_of(tiles, map.target.element);
  partial.name += "_part";
  Stmt declaration = declare(tiles, partial);
  Buffer& flat = as<Decl>(declaration)->buffer;
  flat = {.name = flat.name, .type = flat.type, .shape = {slots_of(partial.layout)}, .space = Space::registers};
  const Expr element = load(partial.name, partial.type, map.target.element->args);

  Block block = {declaration};
  append(block, each_slot(tiles, {{element}, identity_of(*map.combine, partial.type)}, kept));
  const Expr& where = map.target.where;
  const auto is_kept = [&](const std::string& axis) {
    return std::ranges::count(kept.axes, axis) > 0 || !mentions(where, axis);
  };
  const Block fold = each_slot(tiles, {{element, where}, map.value, map.combine}, spread);
  const bool clips_rows = where && std::ranges::all_of(spread.axes, is_kept);
  append(block, clips_rows ? Block{only_if(holds_for_any_slot(tiles, where, spread), fold)} : fold);
  if (const auto deferred = tiles.lane_totals.find(map.target.element->name); deferred != tiles.lane_totals.end()) {
    deferred->second = across_lanes(tiles, map, map.target.element, spread, kept);
  } else {
    append(block, across_lanes(tiles, map, element, spread, kept));
  }
  append(block, each_slot(tiles, {{map.target.element}, element, map.combine}, kept));
  return block;
}

/// The team shares out a shared tile's elements. Zeros go in whole vectors if the clip treats a line's elements alike.
Block fill_shared(TileLaunch& tiles, const Map& map) {
  constexpr int vector_bytes = 16;
  const Expr& element = map.target.element;
  const std::size_t rank = element->args.size();
  const std::size_t inner = contiguous_dimension(buffer_of(tiles, element).layout);
  const std::string along = axis_in(element->args[inner], tiles.scope);
  const std::string across = axis_in(element->args[inner == rank - 1 ? rank - 2 : rank - 1], tiles.scope);
  const Expr where = map.target.where ? map.target.where : boolean(true);
  const int bytes = bytes_of(element->type);
  const bool in_vectors = map.value == constant(element->type, 0) && !mentions(where, along) &&
                          tiles.scope.axes.at(along) * bytes % vector_bytes == 0;
  const int width = in_vectors ? vector_bytes / bytes : 1;
  const std::int64_t per_line = tiles.scope.axes.at(along) / width;
  const std::int64_t pieces = per_line * tiles.scope.axes.at(across);
  const Expr piece = fresh_variable(tiles, "piece", {0, pieces - 1});
  const Substitution axes = {{along, umod(piece, per_line) * width}, {across, udiv(piece, per_line)}};
  const Expr target = in_shared(tiles, simplify(substitute(element, axes), tiles.scope.ranges));
  const Stmt fill =
      in_vectors ? effect("zero_bytes", {address_of(target)}, {vector_bytes}) : Stmt{Store{target, map.value}};
  Block block = {{For{piece,
                      tiles.thread,
                      pieces,
                      tiles.team_threads,
                      {only_if(simplify(substitute(where, axes), tiles.scope.ranges), {fill})}}}};
  // A channel orders a produced tile's readers after its copy, but not after this.
  if (tiles.produced.contains(element->name)) append(block, {effect("fence_async_proxy"), sync_team(tiles)});
  return block;
}

}  // namespace

Block expand_map(TileLaunch& tiles, const Map& map) {
  const Buffer& target = buffer_of(tiles, map.target.element);
  if (target.space == Space::shared && map.value->op == Op::constant && !map.combine) return fill_shared(tiles, map);
  const Spread spread = widest_spread(tiles, map);
  // A scalar is each thread's own, and takes in the elements that this thread holds.
  if (map.combine && !target.shape.empty() && map.target.element->args.size() < spread.axes.size()) {
    return reduce(tiles, map, spread, spread_of(tiles, map.target.element));
  }
  const Expr& where = map.target.where;
  if (where && contains(where, [](const Expr& node) { return is_float(node->type); }))
    return {only_if(holds_for_any_slot(tiles, where, spread), each_slot(tiles, map, spread))};
  const Block pairs = expand_in_pairs(tiles, map, spread);
  return pairs.empty() ? each_slot(tiles, map, spread) : pairs;
}

}  // namespace warploom
