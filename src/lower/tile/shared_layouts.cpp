#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/evaluate.h"
#include "lower/tile/layouts.h"
#include "lower/tile/transfer.h"

namespace warploom {
namespace {

/// The statements that touch one shared tile.
struct Uses {
  std::vector<const Copy*> with_global;
  std::vector<const Copy*> with_registers;
  std::vector<std::pair<Expr, Expr>> in_maps;  ///< Its elements that maps read, each with the map's target.
  bool by_unit = false;                        ///< A matrix unit reads it.
  bool by_descriptor = false;  ///< The copy engine or a matrix unit addresses it, and knows only its own swizzles.
  bool by_library = false;     ///< A fragment library reads it, and knows no swizzle.
  bool needs_inner_depth = false;
};

Uses uses_of(const TileLaunch& tiles, const std::string& name) {
  Uses uses;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    if (const auto* mma = as<Mma>(stmt); mma != nullptr && (mma->a->name == name || mma->b->name == name)) {
      uses.by_descriptor = uses.by_unit = true;
      uses.needs_inner_depth |= !atom_named(*tiles.target, mma->atom).any_order;
    }
    if (const auto* map = as<Map>(stmt); map != nullptr && map->target.element->args.size() == 2) {
      visit(map->value, [&](const Expr& node) {
        if (node->op == Op::load && node->name == name) uses.in_maps.emplace_back(node, map->target.element);
      });
    }
    const auto* copy = as<Copy>(stmt);
    if (copy == nullptr || (copy->source.element->name != name && copy->target.element->name != name)) return;
    const bool is_read = copy->source.element->name == name;
    const Buffer& other = buffer_of(tiles, (is_read ? copy->target : copy->source).element);
    (other.space == Space::registers ? uses.with_registers : uses.with_global).push_back(copy);
    uses.by_descriptor |= is_bulk(*copy);
    uses.by_library |= is_read && opaque_slots(other.layout) > 1;
  });
  return uses;
}

/// The copy's view of the shared tile, then its other view.
std::pair<const View&, const View&> sides_of(const Copy& copy, const std::string& name) {
  if (copy.source.element->name == name) return {copy.source, copy.target};
  return {copy.target, copy.source};
}

/// The tile's dimension that is contiguous in global memory, and how many of its elements are.
Run global_run(const TileLaunch& tiles, const Buffer& tile, const Uses& uses) {
  const auto extent = [&](std::size_t dimension) { return as_integer(tile.shape[dimension]).value_or(1); };
  for (const Copy* copy : uses.with_global) {
    const View& shared = sides_of(*copy, tile.name).first;
    const View& global = sides_of(*copy, tile.name).second;
    const Buffer& array = buffer_of(tiles, global.element);
    const std::vector<Expr> strides = strides_of(array);
    const auto bulk = is_bulk(*copy) ? bulk_dimensions(global, array, tiles.scope) : std::nullopt;
    const auto dimension_along = [&](const std::string& axis) -> std::optional<std::size_t> {
      for (std::size_t dimension = uses.needs_inner_depth ? 1 : 0; dimension < 2; ++dimension) {
        if (axis_in(shared.element->args[dimension], tiles.scope) == axis) return dimension;
      }
      return std::nullopt;
    };
    if (const auto inner = bulk ? dimension_along(bulk->front().axis) : std::nullopt)
      return {*inner, bulk->front().size};
    // Overlapping windows have two unit strides. The schedule was made for the first.
    for (std::size_t at = 0; !bulk && at < strides.size(); ++at) {
      if (as_integer(strides[at]) != 1) continue;
      if (const auto inner = dimension_along(axis_in(global.element->args[at], tiles.scope)))
        return {*inner, extent(*inner)};
    }
  }
  return {1, extent(1)};
}

/// Rows of `line` elements, `pitch` bytes apart; the rest of the contiguous dimension comes after all rows.
Layout in_lines(const Buffer& tile, std::size_t inner, std::int64_t line, std::int64_t pitch, Digits rows) {
  std::int64_t stride = pitch;
  for (auto digit = rows.rbegin(); digit != rows.rend(); ++digit) {
    if (digit->place == Place::warp) continue;
    *digit = {Place::byte, digit->size, stride};
    stride *= digit->size;
  }
  Layout layout = {{rows, rows}};
  layout.dimensions[inner] = {{Place::byte, *as_integer(tile.shape[inner]) / line, stride},
                              {Place::byte, line, bytes_of(tile.type)}};
  return compacted(layout);
}

/// If a tile only carries registers to a bulk store, and each warp writes whole rows of it, then each group of warps
/// keeps its rows to itself and waits for no other.
Digits row_digits(const TileLaunch& tiles, const Buffer& tile, std::size_t outer, const Uses& uses) {
  Digits plain = {{Place::byte, *as_integer(tile.shape[outer]), 1}};
  if (uses.with_registers.size() != 1 || uses.with_global.size() != 1) return plain;
  const Copy& fill = *uses.with_registers[0];
  if (fill.target.element->name != tile.name || uses.with_global[0]->engine != Engine::bulk) return plain;
  const Spread spread = spread_of(tiles, fill.source.element);
  const auto at = std::ranges::find(spread.axes, axis_in(fill.target.element->args[outer], tiles.scope));
  if (at == spread.axes.end()) return plain;
  const Digits& held = spread.layout.dimensions[at - spread.axes.begin()];
  const std::int64_t groups = warps_of(tiles) / warps_per_store;
  if (groups < 2 || held.empty() || held[0].place != Place::warp || held[0].size * held[0].stride != warps_of(tiles) ||
      held[0].size % groups != 0) {
    return plain;
  }
  return {{Place::warp, groups, warps_per_store}, {Place::byte, plain[0].size / groups, 1}};
}

/// The passes through the banks that warp 0 needs for its first instruction of a copy to or from registers.
std::int64_t bank_passes(const TileLaunch& tiles, const Copy& copy, const Buffer& tile) {
  const Target& target = *tiles.target;
  const auto [shared, held] = sides_of(copy, tile.name);
  const Spread spread = spread_of(tiles, held.element);
  const auto matrices = matrix_transfer(tiles, spread, copy);
  const int bytes = bytes_of(tile.type);
  const Holder holder = {.lane = tiles.lane};
  const Substitution axes =
      axes_at(spread, matrices ? matrix_row(spread, *matrices, holder, bytes) : coordinates_of(spread.layout, holder));
  std::vector<Expr> coordinates;
  for (const Expr& subscript : shared.element->args) coordinates.push_back(axes.at(axis_in(subscript, tiles.scope)));
  const Expr offset = byte_at(tile.layout, coordinates);

  const std::int64_t width = matrices ? 16 : widest_run(tiles, spread, copy).width * bytes;
  const std::int64_t together = target.banks * target.bank_bytes / std::max<std::int64_t>(width, target.bank_bytes);
  const Swizzle& swizzle = tile.layout.swizzle;
  std::int64_t passes = 0;
  for (std::int64_t first = 0; first < target.lanes; first += together) {
    std::map<std::int64_t, std::set<std::int64_t>> words_of_bank;
    std::size_t worst = 0;
    for (std::int64_t lane = first; lane < std::min<std::int64_t>(first + together, target.lanes); ++lane) {
      std::int64_t byte = evaluate(offset, {{tiles.lane->name, lane}}).value();
      byte ^= (byte >> swizzle.from) % (1 << swizzle.bits) << swizzle.into;
      auto& words = words_of_bank[byte / target.bank_bytes % target.banks];
      words.insert(byte / target.bank_bytes);
      worst = std::max(worst, words.size());
    }
    passes += static_cast<std::int64_t>(worst);
  }
  return passes;
}

/// Whether the lanes of a warp read different lines at once, which then start in the same bank.
bool reads_across_lines(const TileLaunch& tiles, const Expr& element, const Expr& target, std::size_t outer) {
  const Spread spread = spread_of(tiles, target);
  const Expr line =
      substitute(element->args[outer], axes_at(spread, coordinates_of(spread.layout, {.lane = tiles.lane})));
  return mentions(simplify(line, tiles.scope.ranges), tiles.lane->name);
}

void choose_swizzle(const TileLaunch& tiles, Buffer& tile, const Uses& uses) {
  std::vector<Swizzle> candidates = {{}};
  for (int from = 7; from <= 10; ++from) {
    for (int bits = 1; bits <= 3; ++bits) {
      for (int into = 4; into + bits <= 7; ++into) candidates.push_back({bits, from, into});
    }
  }
  const std::int64_t bytes = bytes_of(tile.layout);
  Swizzle best;
  std::int64_t fewest = Range::unbounded;
  for (const Swizzle& swizzle : candidates) {
    if (swizzle.bits > 0 && bytes % (std::int64_t{1} << (swizzle.from + swizzle.bits)) != 0) continue;
    tile.layout.swizzle = swizzle;
    std::int64_t passes = 0;
    for (const Copy* copy : uses.with_registers) passes += bank_passes(tiles, *copy, tile);
    if (passes < fewest) std::tie(best, fewest) = std::pair(swizzle, passes);
  }
  tile.layout.swizzle = best;
}

void lay_out_tile(const TileLaunch& tiles, Buffer& tile) {
  const Uses uses = uses_of(tiles, tile.name);
  const Run run = global_run(tiles, tile, uses);
  const int bytes = bytes_of(tile.type);
  const Digits rows = row_digits(tiles, tile, 1 - run.dimension, uses);
  if (uses.by_library) {
    tile.layout = in_lines(tile, run.dimension, run.width, run.width * bytes + tiles.target->vector_bytes, rows);
    return;
  }
  const std::int64_t line_bytes =
      std::gcd<std::int64_t>(run.width * bytes, tiles.target->banks * tiles.target->bank_bytes);
  tile.layout = in_lines(tile, run.dimension, line_bytes / bytes, line_bytes, rows);
  // A map works each address out for itself, so a swizzle that it does not need only costs it instructions.
  const auto conflicts = [&](const auto& read) {
    return reads_across_lines(tiles, read.first, read.second, 1 - run.dimension);
  };
  const bool only_maps_read = !uses.in_maps.empty() && uses.with_registers.empty() && !uses.by_unit;
  if (!uses.by_descriptor && !only_maps_read) {
    choose_swizzle(tiles, tile, uses);
  } else if (line_bytes > 16 && (!only_maps_read || std::ranges::any_of(uses.in_maps, conflicts))) {
    tile.layout.swizzle = {std::countr_zero(static_cast<std::uint64_t>(line_bytes / 16)), 7, 4};
  }
}

/// Loads a table of its own positions through the library, which tells each thread where its slots are.
void find_positions(TileLaunch& tiles, std::int64_t slots) {
  constexpr std::int64_t side = 16;
  Buffer table = {.name = "index_table", .type = Type::f32, .shape = {side * side}, .space = Space::shared};
  Buffer positions = {.name = "positions", .type = Type::f32, .shape = {slots}, .space = Space::registers};
  Block block = {{Note{"The library's layout is opaque, so learn it from a table that holds its own indices."}},
                 declare(tiles, table),
                 declare(tiles, positions)};
  // Every thread makes the same number of rounds, since a barrier may be put between them.
  const std::int64_t rounds = divide_up(side * side, tiles.team_threads);
  const Expr round = fresh_variable(tiles, "round", {0, rounds - 1});
  const Expr at = round * tiles.team_threads + tiles.thread;
  const Stmt store = {Store{load(table.name, Type::f32, {at}), cast(Type::f32, at)}};
  block.push_back({For{round, 0, rounds, 1, {{If{less(at, side * side), {store}}}}}});
  block.push_back(effect("fragment_load_accumulator",
                         {address(positions.name, Type::f32, {0}), address(table.name, Type::f32, {0}), side}, {0}));
  tiles.positions = load(positions.name, Type::f32);
  append(block, std::move(tiles.launch.body));
  tiles.launch.body = std::move(block);
}

}  // namespace

std::size_t inner_dimension(const TileLaunch& tiles, const std::string& tile) {
  return global_run(tiles, tiles.buffers.at(tile), uses_of(tiles, tile)).dimension;
}

void lay_out_shared(TileLaunch& tiles) {
  for (auto& [name, buffer] : tiles.buffers) {
    const bool is_ours = buffer.space == Space::shared && tiles.scope.locals.contains(name);
    if (is_ours && buffer.shape.size() == 2 && buffer.layout.dimensions.empty()) lay_out_tile(tiles, buffer);
  }
}

void lay_out(TileLaunch& tiles) {
  lay_out_registers(tiles);
  lay_out_shared(tiles);
  std::int64_t slots = 1;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    if (const auto* mma = as<Mma>(stmt))
      slots = std::max(slots, opaque_slots(buffer_of(tiles, mma->accumulator).layout));
  });
  if (slots > 1) find_positions(tiles, slots);
}

}  // namespace warploom
