#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"
#include "lower/tile/layouts.h"
#include "lower/tile/transfer.h"

namespace warploom {
namespace {

bool is_register_tile(const TileLaunch& tiles, const Expr& node) {
  return node->op == Op::load && buffer_of(tiles, node).space == Space::registers &&
         std::ranges::any_of(node->args,
                             [&](const Expr& subscript) { return !axis_in(subscript, tiles.scope).empty(); });
}

std::int64_t whole_multiple(std::int64_t extent, std::int64_t unit, const Mma& mma) {
  if (extent % unit != 0) {
    throw Error(fmt::format("a tile side of {} is no multiple of {}, which {} on {} x {} warps needs", extent, unit,
                            mma.atom, mma.warps[0], mma.warps[1]));
  }
  return extent / unit;
}

Digits around(const Digits& atom, const Digit& warps, const Digit& repeats) {
  Digits digits = {warps, repeats};
  digits.insert(digits.end(), atom.begin(), atom.end());
  return digits;
}

/// Any order of k will do if both operands share it. Where lanes load their own elements, a lane's elements of
/// successive atoms are made neighbours, so that it reads them at once.
Digits along_depth(const TileLaunch& tiles, const Mma& mma, Digits digits, const Digit& repeats) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  bool is_free = !tiles.target->matrix_load && !atom.opaque && atom.a.dimensions[1] == atom.b.dimensions[1];
  std::set<std::string> operands;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* other = as<Mma>(stmt);
    if (other != nullptr && (other->a->name == mma.a->name || other->b->name == mma.b->name))
      operands.insert({other->a->name, other->b->name});
  });
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* map = as<Map>(stmt);
    if (map == nullptr || !contains(map->value, [&](const Expr& node) { return is_register_tile(tiles, node); }))
      return;
    // An operand that is made of other registers must keep their order, and so must those that it meets.
    is_free = is_free && !operands.contains(map->target.element->name);
  });
  digits.insert(digits.begin(), repeats);
  if (!is_free) return digits;
  Digits lanes = digits;
  std::erase_if(lanes, [](const Digit& digit) { return digit.place == Place::slot; });
  std::erase_if(digits, [](const Digit& digit) { return digit.place != Place::slot; });
  digits.insert(digits.begin(), lanes.begin(), lanes.end());
  return digits;
}

void fix_layout(TileLaunch& tiles, const Expr& element, const Layout& layout) {
  Buffer& buffer = tiles.buffers.at(element->name);
  if (buffer.space != Space::registers) return;
  if (!buffer.layout.dimensions.empty() && compacted(buffer.layout) != compacted(layout)) {
    throw Error(fmt::format("{} needs two layouts: {} and {}", buffer.name, print(buffer.layout), print(layout)));
  }
  buffer.layout = compacted(layout);
}

/// A warp holds a block of atoms, each in neighbouring slots.
void lay_out_operands(TileLaunch& tiles, const Mma& mma) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  const MmaRepeats repeats = repeats_of(tiles, mma);
  const Digit down = {Place::warp, mma.warps[0] / atom.warps, static_cast<std::int64_t>(atom.warps) * mma.warps[1]};
  const Digit across = {Place::warp, mma.warps[1], atom.warps};
  const std::int64_t slots = slots_of(atom.c);
  fix_layout(tiles, mma.accumulator,
             {{around(atom.c.dimensions[0], down, {Place::slot, repeats.m, slots * repeats.n}),
               around(atom.c.dimensions[1], across, {Place::slot, repeats.n, slots})}});
  const auto operand = [&](const Expr& element, const Layout& own, const Digit& warps, std::int64_t count) {
    if (buffer_of(tiles, element).space != Space::registers) return;
    if (own.dimensions.empty()) throw Error(fmt::format("{} cannot read {} from registers", atom.name, element->name));
    const std::int64_t each = slots_of(own);
    fix_layout(tiles, element,
               {{around(own.dimensions[0], warps, {Place::slot, count, each * repeats.k}),
                 along_depth(tiles, mma, own.dimensions[1], {Place::slot, repeats.k, each})}});
  };
  operand(mma.a, atom.a, down, repeats.m);
  operand(mma.b, atom.b, across, repeats.n);
}

/// The layout in which `element` lines up with `known`; empty if it has an axis that `known` lacks.
std::optional<Layout> matching_layout(const TileLaunch& tiles, const Expr& element, const Expr& known) {
  const Buffer& source = buffer_of(tiles, known);
  Layout layout;
  for (std::size_t dimension = 0; dimension < element->args.size(); ++dimension) {
    const std::string axis = axis_in(element->args[dimension], tiles.scope);
    const auto same = std::ranges::find(known->args, axis, [&](const Expr& arg) { return axis_in(arg, tiles.scope); });
    if (same == known->args.end()) return std::nullopt;
    Digits digits = source.layout.dimensions[same - known->args.begin()];
    const std::int64_t extent = as_integer(buffer_of(tiles, element).shape[dimension]).value_or(0);
    // A tile that is wider than any product holds its parts one after another.
    if (extent > extent_of(digits))
      digits.insert(digits.begin(), {Place::slot, extent / extent_of(digits), slots_of(source.layout)});
    const auto part = leading_part(digits, extent);
    if (!part) return std::nullopt;
    layout.dimensions.push_back(*part);
  }
  return compacted(layout);
}

std::vector<Expr> register_tiles_in(const TileLaunch& tiles, const Stmt& stmt) {
  std::vector<Expr> found;
  if (as<Map>(stmt) == nullptr && as<Copy>(stmt) == nullptr) return found;
  for (const Expr* expr : expressions_of(stmt)) {
    visit(*expr, [&](const Expr& node) {
      if (is_register_tile(tiles, node)) found.push_back(node);
    });
  }
  return found;
}

/// Lays out each of the tiles that lines up with another one's layout. Returns whether any did.
bool spread_layouts(TileLaunch& tiles, const std::vector<Expr>& elements) {
  const auto has_layout = [&](const Expr& element) { return !buffer_of(tiles, element).layout.dimensions.empty(); };
  bool changed = false;
  for (const Expr& element : elements) {
    for (const Expr& known : elements) {
      if (has_layout(element) || !has_layout(known)) continue;
      const auto layout = matching_layout(tiles, element, known);
      if (layout) tiles.buffers.at(element->name).layout = *layout;
      changed |= layout.has_value();
    }
  }
  return changed;
}

void check_layouts_agree(const TileLaunch& tiles, const Stmt& stmt) {
  std::map<std::string, Digits> seen;
  for (const Expr& element : register_tiles_in(tiles, stmt)) {
    if (buffer_of(tiles, element).layout.dimensions.empty()) {
      throw Error(stmt.span, fmt::format("nothing decides the layout of {}", element->name), "state one in its decl");
    }
    const Spread spread = spread_of(tiles, element);
    for (std::size_t dimension = 0; dimension < spread.axes.size(); ++dimension) {
      const Digits& digits = spread.layout.dimensions[dimension];
      if (same_threads(seen.try_emplace(spread.axes[dimension], digits).first->second, digits)) continue;
      throw Error(stmt.span, fmt::format("{} is held by other threads than the tiles beside it", print(element)),
                  "copy it through a shared tile");
    }
  }
}

}  // namespace

std::size_t depth_position(const TileLaunch& tiles, const Expr& operand, const Expr& sums) {
  const bool is_reversed = buffer_of(tiles, operand).space == Space::shared && operand->args.size() > 1 &&
                           axis_in(operand->args.back(), tiles.scope) == axis_in(sums, tiles.scope);
  return operand->args.size() - (is_reversed ? 2 : 1);
}

MmaRepeats repeats_of(const TileLaunch& tiles, const Mma& mma) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  const auto extent = [&](const Expr& subscript) { return tiles.scope.axes.at(axis_in(subscript, tiles.scope)); };
  if (mma.warps[0] * mma.warps[1] != warps_of(tiles)) {
    throw Error(fmt::format("an mma on {} x {} warps is run by {}", mma.warps[0], mma.warps[1], warps_of(tiles)));
  }
  return {whole_multiple(extent(mma.accumulator->args[0]), atom.m * whole_multiple(mma.warps[0], atom.warps, mma), mma),
          whole_multiple(extent(mma.accumulator->args[1]), static_cast<std::int64_t>(atom.n) * mma.warps[1], mma),
          whole_multiple(extent(mma.a->args[depth_position(tiles, mma.a, mma.accumulator->args[0])]), atom.k, mma)};
}

void lay_out_registers(TileLaunch& tiles) {
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    if (const auto* mma = as<Mma>(stmt)) lay_out_operands(tiles, *mma);
  });
  std::vector<Expr> all;
  for (bool changed = true; changed;) {
    changed = false;
    all.clear();
    visit(tiles.launch.body, [&](const Stmt& stmt) {
      const std::vector<Expr> elements = register_tiles_in(tiles, stmt);
      changed |= spread_layouts(tiles, elements);
      all.insert(all.end(), elements.begin(), elements.end());
    });
  }
  // A tile that meets no other in any statement is held like one with the same axes.
  spread_layouts(tiles, all);
  visit(tiles.launch.body, [&](const Stmt& stmt) { check_layouts_agree(tiles, stmt); });
}

}  // namespace warploom
