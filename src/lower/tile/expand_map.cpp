#include <fmt/format.h>

#include <algorithm>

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

/// Two neighbouring values are rounded and packed by one instruction.
bool converts_in_pairs(const TileLaunch& tiles, const Map& map, const Spread& spread) {
  const Type type = map.value->type;
  return (type == Type::f16 || type == Type::bf16) && map.value->op == Op::cast &&
         map.value->args[0]->type == Type::f32 && !map.target.where &&
         compacted(buffer_of(tiles, map.target.element).layout) == spread.layout && slots_of(spread.layout) % 2 == 0;
}

Block convert_pairs(TileLaunch& tiles, const Map& map, const Spread& spread) {
  Buffer pair = {.name = "pair", .type = Type::f32, .shape = {2}, .space = Space::registers};
  const Stmt declaration = declare(tiles, pair);
  const auto half = [&](const Expr& which) { return load(pair.name, Type::f32, {which}); };
  return unrolled(tiles, "i", slots_of(spread.layout) / 2, [&](const Expr& index) {
    Block block = {declaration};
    append(block, unrolled(tiles, "e", 2, [&](const Expr& which) -> Block {
             return {{Store{half(which), at_slot(tiles, map.value->args[0], spread, index * 2 + which)}}};
           }));
    block.push_back(
        effect("convert_pair", {address_of(at_slot(tiles, map.target.element, spread, index * 2)), half(0), half(1)}));
    return block;
  });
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
  append(block, each_slot(tiles, {{element, map.target.where}, map.value, map.combine}, spread));
  for (std::size_t dimension = 0; dimension < spread.axes.size(); ++dimension) {
    if (std::ranges::count(kept.axes, spread.axes[dimension]) > 0) continue;
    for (const Digit& digit : spread.layout.dimensions[dimension]) {
      if (digit.place == Place::slot) continue;
      if (digit.place != Place::lane) {
        throw Error(fmt::format("the reduction to {} would cross warps or fragments", print(map.target.element)));
      }
      for (std::int64_t distance = digit.stride; distance < digit.stride * digit.size; distance *= 2) {
        append(block, each_slot(tiles, {{element}, call("shuffle_xor", partial.type, {element, distance}), map.combine},
                                kept));
      }
    }
  }
  append(block, each_slot(tiles, {{map.target.element}, element, map.combine}, kept));
  return block;
}

}  // namespace

Block expand_map(TileLaunch& tiles, const Map& map) {
  const Spread spread = widest_spread(tiles, map);
  if (map.combine && map.target.element->args.size() < spread.axes.size()) {
    return reduce(tiles, map, spread, spread_of(tiles, map.target.element));
  }
  const Expr& where = map.target.where;
  if (where && contains(where, [](const Expr& node) { return is_float(node->type); }))
    return {only_if(holds_for_any_slot(tiles, where, spread), each_slot(tiles, map, spread))};
  return converts_in_pairs(tiles, map, spread) ? convert_pairs(tiles, map, spread) : each_slot(tiles, map, spread);
}

}  // namespace warploom
