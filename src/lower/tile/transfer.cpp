#include "lower/tile/transfer.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"

namespace warploom {
namespace {

bool is_run_in_memory(const TileLaunch& tiles, const View& view, const std::string& axis, std::int64_t width) {
  const Buffer& buffer = buffer_of(tiles, view.element);
  if (buffer.space == Space::registers || width == 1) return true;
  if (buffer.space == Space::global) {
    return is_aligned_run(view.element, buffer, axis, width, tiles.scope) &&
           clip_of_run(view.where, axis, width, tiles.scope).has_value();
  }
  const std::size_t inner = contiguous_dimension(buffer.layout);
  const Expr& subscript = view.element->args[inner];
  const Expr origin = simplify(subscript - variable(axis, Type::i32), tiles.scope.ranges);
  return !mentions(origin, axis) && range_of(origin, tiles.scope.ranges).multiple % width == 0 &&
         buffer.layout.dimensions[inner].back().size % width == 0;
}

bool ends_with(const Digits& digits, const Digits& tail) {
  return digits.size() >= tail.size() && std::equal(tail.rbegin(), tail.rend(), digits.rbegin());
}

}  // namespace

Spread spread_of(const TileLaunch& tiles, const Expr& element) {
  const Buffer& buffer = buffer_of(tiles, element);
  Spread spread;
  for (std::size_t dimension = 0; dimension < element->args.size(); ++dimension) {
    const std::string axis = axis_in(element->args[dimension], tiles.scope);
    const Digits& digits = buffer.layout.dimensions.at(dimension);
    if (axis.empty()) throw Error(fmt::format("each subscript of {} must hold one tile axis", print(element)));
    const bool whole = as_integer(buffer.shape[dimension]) == tiles.scope.axes.at(axis);
    const auto part = whole ? digits : leading_part(digits, tiles.scope.axes.at(axis));
    if (!part) throw Error(fmt::format("{} cuts across its layout {}", print(element), print(buffer.layout)));
    spread.axes.push_back(axis);
    spread.layout.dimensions.push_back(*part);
  }
  spread.layout = compacted(spread.layout);
  return spread;
}

Spread spread_for_memory(const TileLaunch& tiles, const Expr& shared, const View& global) {
  const Buffer& buffer = buffer_of(tiles, shared);
  const std::size_t inner = contiguous_dimension(buffer.layout);
  const std::size_t last = shared->args.size() - 1;
  const std::size_t outer = inner == last ? last - 1 : last;
  Spread spread = {.axes = {axis_in(shared->args[outer], tiles.scope), axis_in(shared->args[inner], tiles.scope)}};
  const std::int64_t rows = tiles.scope.axes.at(spread.axes[0]);
  const std::int64_t columns = tiles.scope.axes.at(spread.axes[1]);
  const std::int64_t line = buffer.layout.dimensions[inner].back().size;

  std::int64_t width = tiles.target->vector_bytes / bytes_of(buffer.type);
  while (line % width != 0 || !is_run_in_memory(tiles, global, spread.axes[1], width)) width /= 2;
  const std::int64_t across = std::min<std::int64_t>((line / width) & -(line / width), tiles.target->lanes);
  const std::int64_t down = tiles.target->lanes / across;
  const std::int64_t passes = columns / across / width;
  spread.layout = compacted({{{{Place::slot, divide_up(rows, down * warps_of(tiles)), passes * width},
                               {Place::warp, warps_of(tiles), 1},
                               {Place::lane, down, across}},
                              {{Place::slot, passes, width}, {Place::lane, across, 1}, {Place::slot, width, 1}}}});
  return spread;
}

Run widest_run(const TileLaunch& tiles, const Spread& spread, const Copy& copy) {
  const std::int64_t widest = tiles.target->vector_bytes / bytes_of(copy.target.element->type);
  for (std::size_t dimension = 0; dimension < spread.axes.size(); ++dimension) {
    const std::int64_t slots = slot_run(spread.layout, dimension);
    for (std::int64_t width = std::min(widest, slots & -slots); width > 1; width /= 2) {
      const auto fits = [&](const View& view) { return is_run_in_memory(tiles, view, spread.axes[dimension], width); };
      if (fits(copy.source) && fits(copy.target)) return {dimension, width};
    }
  }
  return {};
}

std::optional<MatrixTransfer> matrix_transfer(const TileLaunch& tiles, const Spread& spread, const Copy& copy) {
  const bool loads = buffer_of(tiles, copy.source.element).space == Space::shared;
  const View& memory = loads ? copy.source : copy.target;
  const int bytes = bytes_of(memory.element->type);
  const bool available = loads ? tiles.target->matrix_load : tiles.target->matrix_store;
  if (!available || spread.axes.size() != 2 || bytes > 4 || buffer_of(tiles, memory.element).space != Space::shared ||
      buffer_of(tiles, (loads ? copy.target : copy.source).element).space != Space::registers) {
    return std::nullopt;
  }
  const std::int64_t packed = 4 / bytes;
  Digits register_row = {{Place::lane, 4, 1}};
  if (packed > 1) register_row.push_back({Place::slot, packed, 1});
  const std::int64_t registers = slots_of(spread.layout) / packed;
  for (std::size_t along = 0; along < 2; ++along) {
    if (!ends_with(spread.layout.dimensions[along], register_row) ||
        !ends_with(spread.layout.dimensions[1 - along], {{Place::lane, 8, 4}})) {
      continue;
    }
    const std::int64_t count = std::min<std::int64_t>(4, registers & -registers);
    if (is_run_in_memory(tiles, memory, spread.axes[along], 4 * packed)) return MatrixTransfer{1 - along, count};
    if (bytes == 2 && is_run_in_memory(tiles, memory, spread.axes[1 - along], 8)) {
      return MatrixTransfer{along, count, true};
    }
  }
  return std::nullopt;
}

std::vector<Expr> matrix_row(const Spread& spread, const MatrixTransfer& transfer, const Holder& holder, int bytes) {
  const Expr matrix = umod(udiv(holder.lane, 8), transfer.count);
  std::vector<Expr> corner =
      coordinates_of(spread.layout, {.warp = holder.warp, .slot = holder.slot + matrix * (4 / bytes)});
  corner[transfer.row_dimension] = corner[transfer.row_dimension] + umod(holder.lane, 8);
  return corner;
}

Substitution axes_at(const Spread& spread, const std::vector<Expr>& coordinates) {
  Substitution values;
  for (std::size_t dimension = 0; dimension < coordinates.size(); ++dimension) {
    values[spread.axes[dimension]] = coordinates[dimension];
  }
  return values;
}

}  // namespace warploom
