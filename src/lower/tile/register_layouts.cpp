#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/print.h"
#include "lower/tile/free_orders.h"
#include "lower/tile/layouts.h"
#include "lower/tile/transfer.h"

namespace warploom {
namespace {

std::int64_t whole_multiple(std::int64_t extent, std::int64_t unit, const Mma& mma) {
  if (extent % unit != 0) {
    throw Error(fmt::format("a tile side of {} is no multiple of {}, which {} on {} x {} warps needs", extent, unit,
                            mma.atom, mma.warps[0], mma.warps[1]));
  }
  return extent / unit;
}

/// Which digits of a side come last, and so make neighbours of a lane's elements.
enum class Last : std::uint8_t { atom, repeats, slots };

Digits around(const Digits& atom, const Digit& warps, const Digit& repeats, Last last) {
  Digits digits = atom;
  digits.insert(last == Last::repeats ? digits.end() : digits.begin(), repeats);
  digits.insert(digits.begin(), warps);
  if (last == Last::slots)
    std::ranges::stable_partition(digits, [](const Digit& own) { return own.place != Place::slot; });
  return without_units(digits);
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
  const FreeOrders free = free_orders_of(tiles, mma);
  // The atom's own slots can move only if the operand and the sums have them in the same place.
  const auto last_of = [&](bool is_free, const Layout& operand, std::size_t side) {
    if (!is_free) return Last::atom;
    return same_threads(operand.dimensions[0], atom.c.dimensions[side]) ? Last::slots : Last::repeats;
  };
  const Last rows = last_of(free.rows, atom.a, 0);
  const Last columns = last_of(free.columns, atom.b, 1);
  fix_layout(tiles, mma.accumulator,
             {{around(atom.c.dimensions[0], down, {Place::slot, repeats.m, slots * repeats.n}, rows),
               around(atom.c.dimensions[1], across, {Place::slot, repeats.n, slots}, columns)}});
  const auto operand = [&](const Expr& element, const Layout& own, const Digit& warps, std::int64_t count, Last last) {
    if (buffer_of(tiles, element).space != Space::registers) return;
    if (own.dimensions.empty()) throw Error(fmt::format("{} cannot read {} from registers", atom.name, element->name));
    const std::int64_t each = slots_of(own);
    fix_layout(
        tiles, element,
        {{around(own.dimensions[0], warps, {Place::slot, count, each * repeats.k}, last),
          around(own.dimensions[1], {}, {Place::slot, repeats.k, each}, free.terms ? Last::slots : Last::atom)}});
  };
  operand(mma.a, atom.a, down, repeats.m, rows);
  operand(mma.b, atom.b, across, repeats.n, columns);
}

/// Bytes that wait to be widened may lie in any slots, so neighbours in shared memory stay neighbours.
void order_raw_bytes(TileLaunch& tiles) {
  std::set<std::string> operands;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    if (const auto* mma = as<Mma>(stmt)) operands.insert({mma->a->name, mma->b->name});
  });
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* copy = as<Copy>(stmt);
    const Expr raw = copy != nullptr ? copy->target.element : Expr();
    if (!raw || !is_register_tile(tiles, raw) || raw->args.size() != 2 || bytes_of(raw->type) != 1 ||
        operands.contains(raw->name) || buffer_of(tiles, copy->source.element).space != Space::shared)
      return;
    Layout layout = buffer_of(tiles, raw).layout;
    const std::int64_t slots = slots_of(layout);
    for (Digits& digits : layout.dimensions) {
      for (Digit& digit : digits) digit.stride *= digit.place == Place::slot ? slots : 1;
    }
    Digits& inner = layout.dimensions.at(inner_dimension(tiles, copy->source.element->name));
    std::int64_t stride = 1;
    for (auto digit = inner.rbegin(); digit != inner.rend() && digit->place == Place::slot; ++digit)
      digit->stride = std::exchange(stride, stride * digit->size);
    tiles.buffers.at(raw->name).layout = compacted(layout);
  });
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

bool is_register_tile(const TileLaunch& tiles, const Expr& node) {
  return node->op == Op::load && buffer_of(tiles, node).space == Space::registers &&
         std::ranges::any_of(node->args,
                             [&](const Expr& subscript) { return !axis_in(subscript, tiles.scope).empty(); });
}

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
  order_raw_bytes(tiles);
}

}  // namespace warploom
