#include <fmt/format.h>

#include "ir/print.h"
#include "lower/tile/expand.h"
#include "lower/tile/layouts.h"
#include "lower/tile/strategies.h"

namespace warploom {
namespace {

/// A shared operand, as the matrix unit addresses it.
struct Described {
  Stmt definition;
  Expr descriptor;  ///< Of this group of warps' first atom.
  bool transposed = false;
  bool has_depth_first = false;
};

Expr at_corner(const TileLaunch& tiles, const Expr& operand, const Expr& first, const Expr& second) {
  const std::size_t rank = operand->args.size();
  return substitute(operand, {{axis_in(operand->args[rank - 2], tiles.scope), first},
                              {axis_in(operand->args[rank - 1], tiles.scope), second}});
}

Described describe(TileLaunch& tiles, const Expr& operand, const Expr& sums, const Atom& atom, const Expr& first_row,
                   std::int64_t rows) {
  const Layout& layout = buffer_of(tiles, operand).layout;
  const std::size_t inner = contiguous_dimension(layout);
  const Digits& digits = layout.dimensions[inner];
  const std::int64_t line = 16 << layout.swizzle.bits;
  const std::size_t depth = depth_position(tiles, operand, sums);
  const bool transposed = inner != depth;
  const bool has_depth_first = depth + 1 != operand->args.size();
  const std::int64_t multiple = range_of(first_row, tiles.scope.ranges).multiple;
  const bool starts_a_line =
      multiple % digits.back().size == 0 || (multiple % rows == 0 && digits.back().size % rows == 0);
  if (layout.swizzle.bits == 0 || digits.back().size * digits.back().stride != line ||
      (transposed && !(atom.any_order && starts_a_line))) {
    throw Error(fmt::format("{} cannot read {} in the {}", atom.name, operand->name, print(layout)));
  }
  // Lines come in groups of eight. An atom that runs across lines also needs the distance to the next part of them.
  const std::int64_t leading = transposed && digits.size() > 1 ? digits[0].stride : 16;
  const Expr corner =
      has_depth_first ? at_corner(tiles, operand, 0, first_row) : at_corner(tiles, operand, first_row, 0);
  const Expr start = address_of(in_shared(tiles, corner, false));
  const Expr descriptor = variable(tiles.names->fresh(operand->name + "_descriptor"), Type::i64);
  return {{Let{descriptor->name, call("matrix_descriptor", Type::i64, {start}, {leading, 8 * line, line})}},
          descriptor,
          transposed,
          has_depth_first};
}

/// A descriptor's low bits are its address, in units of 16 bytes.
Expr moved(const TileLaunch& tiles, const Expr& operand, const Described& described, const Expr& row,
           const Expr& depth) {
  std::vector<Expr> coordinates(operand->args.size() - 2, 0);
  coordinates.insert(coordinates.end(), {row, depth});
  if (described.has_depth_first) std::swap(coordinates.end()[-2], coordinates.back());
  const Expr bytes = simplify(byte_at(buffer_of(tiles, operand).layout, coordinates), tiles.scope.ranges);
  return described.descriptor + simplify(udiv(bytes, 16), tiles.scope.ranges);
}

bool is_mapped(const TileLaunch& tiles, const std::string& tile) {
  bool found = false;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* map = as<Map>(stmt);
    found |= map != nullptr && map->target.element->name == tile;
  });
  return found;
}

}  // namespace

Block multiply_by_descriptors(TileLaunch& tiles, const Mma& mma) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  const MmaRepeats repeats = repeats_of(tiles, mma);
  const Expr group = udiv(tiles.warp, atom.warps);
  const bool a_is_held = buffer_of(tiles, mma.a).space == Space::registers;
  const Described b = describe(tiles, mma.b, mma.accumulator->args[1], atom,
                               simplify(umod(group, mma.warps[1]) * (repeats.n * atom.n)), repeats.n * atom.n);
  const Described a = a_is_held ? Described()
                                : describe(tiles, mma.a, mma.accumulator->args[0], atom,
                                           udiv(group, mma.warps[1]) * (repeats.m * atom.m), repeats.m * atom.m);

  Block block = {a_is_held ? pin(buffer_of(tiles, mma.a)) : a.definition, b.definition};
  if (const Buffer& sums = buffer_of(tiles, mma.accumulator); is_mapped(tiles, sums.name)) {
    const bool replaces = mma.accumulate && as_integer(mma.accumulate) == 0 && sums.type == Type::f32;
    block.push_back(replaces ? effect("claim_registers", {address(sums.name, sums.type, {0})}, {slots_of(sums.layout)})
                             : pin(sums));
  }
  block.push_back(effect("wgmma_fence"));
  append(block, for_each_atom(tiles, mma, [&](const AtomPosition& at) -> Block {
           const Expr accumulates =
               mma.accumulate ? binary(Op::logical_or, less(0, at.k), mma.accumulate) : boolean(true);
           const Expr right = moved(tiles, mma.b, b, at.n * atom.n, at.k * atom.k);
           if (a_is_held) {
             const std::string name = atom.strategy + "_rs" + atom.name.substr(atom.strategy.size());
             return {effect(name, {at.accumulator, at.a, right, accumulates}, {b.transposed ? 1 : 0})};
           }
           const Expr left = moved(tiles, mma.a, a, at.m * atom.m, at.k * atom.k);
           return {effect(atom.name, {at.accumulator, left, right, accumulates},
                          {a.transposed ? 1 : 0, b.transposed ? 1 : 0})};
         }));
  block.push_back(effect("wgmma_commit"));
  return block;
}

}  // namespace warploom
