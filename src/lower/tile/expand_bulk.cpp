#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "common/facts.h"
#include "ir/print.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

constexpr std::int64_t largest_box_side = 256;
constexpr std::int64_t box_alignment = 128;  // Bytes, in shared memory.

/// A digit of a tile's axis that lies within one digit of the shared layout and one dimension of the global view.
struct Piece {
  std::string axis;
  std::int64_t divisor = 1;
  Digit digit;
  std::size_t dimension = 0;
  Expr value;  ///< Set if each issuing thread has one value of it, and does not run over it.
};

std::vector<Piece> pieces_of(const TileLaunch& tiles, const Expr& shared,
                             const std::vector<BulkDimension>& dimensions) {
  std::vector<Piece> pieces;
  const Layout& layout = buffer_of(tiles, shared).layout;
  for (std::size_t at = 0; at < shared->args.size(); ++at) {
    const std::string axis = axis_in(shared->args[at], tiles.scope);
    std::int64_t divisor = 1;
    for (auto digit = layout.dimensions[at].rbegin(); !axis.empty() && digit != layout.dimensions[at].rend(); ++digit) {
      for (std::int64_t done = 1; done < digit->size;) {
        const auto holder = std::ranges::find_if(dimensions, [&](const BulkDimension& dimension) {
          return dimension.axis == axis && dimension.divisor <= divisor && divisor < dimension.divisor * dimension.size;
        });
        if (holder == dimensions.end()) throw Error(fmt::format("a bulk copy cannot broadcast along {}", axis));
        std::int64_t size = std::gcd(digit->size / done, holder->divisor * holder->size / divisor);
        if (size == 1) throw Error(fmt::format("the boxes along {} cut across the layout {}", axis, print(layout)));
        while (!holder->shifts && size * holder->step > largest_box_side && size % 2 == 0) size /= 2;
        Piece piece = {axis,
                       divisor,
                       {digit->place, size, digit->stride * done},
                       static_cast<std::size_t>(holder - dimensions.begin())};
        if (digit->place == Place::warp) piece.value = umod(udiv(tiles.warp, piece.digit.stride), size);
        pieces.push_back(piece);
        done *= size;
        divisor *= size;
      }
    }
  }
  std::ranges::sort(pieces, {},
                    [](const Piece& piece) { return std::pair(piece.digit.place == Place::warp, piece.digit.stride); });
  return pieces;
}

/// The blocks of a cluster that want one tile.
struct Sharers {
  int count = 1;
  Expr place;  ///< This block's, among them.
  Expr ranks;  ///< As a mask.
};

/// A cluster's ranks run along the launch's first axis, then its second. So neighbours want the same tile, unless it
/// lies over the first axis.
Sharers sharers_for(const TileLaunch& tiles, const std::vector<Piece>& pieces, int count) {
  const int size = tiles.launch.cluster;
  if (size % count != 0) throw Error(fmt::format("multicast {} does not divide a cluster of {}", count, size));
  const int apart = std::ranges::count(pieces, tiles.launch.axes.at(0).name, &Piece::axis) > 0 ? size / count : 1;
  int mask = 0;
  for (int at = 0; at < count; ++at) mask |= 1 << (at * apart);
  const Expr block = call("block_index", Type::i32, {}, {0});
  const Expr place = umod(udiv(block, apart), count);
  if (count == size) return {count, place, mask};
  return {count, place, binary(Op::shift_left, mask, umod(block, size) - place * apart)};
}

/// Each block takes its own share of the outermost piece that divides into aligned shares. Says whether there is one.
bool share_among_blocks(std::vector<Piece>& pieces, const Sharers& sharers) {
  const int blocks = sharers.count;
  for (auto piece = pieces.end(); --piece != pieces.begin();) {
    if (piece->digit.size % blocks != 0 || piece->digit.size / blocks * piece->digit.stride % box_alignment != 0)
      continue;
    piece->digit.size /= blocks;
    Piece share = *piece;
    share.divisor *= piece->digit.size;
    share.digit = {Place::byte, blocks, piece->digit.stride * piece->digit.size};
    share.value = sharers.place;
    pieces.insert(piece + 1, share);
    return true;
  }
  return false;
}

/// One instruction moves a box that is dense in shared memory. Takes the pieces that form it out of `pieces`, and
/// returns the view's dimensions in the box's order, each with its side.
std::vector<std::pair<std::size_t, std::int64_t>> take_box(std::vector<Piece>& pieces,
                                                           const std::vector<BulkDimension>& dimensions,
                                                           std::int64_t bytes) {
  std::vector<std::pair<std::size_t, std::int64_t>> box;
  const auto in_box = [&](std::size_t dimension) {
    return std::ranges::count(box, dimension, [](const auto& side) { return side.first; }) > 0;
  };
  while (!pieces.empty()) {
    const Piece& piece = pieces.front();
    if (piece.value || piece.digit.stride != bytes || in_box(piece.dimension) || dimensions[piece.dimension].shifts ||
        dimensions[piece.dimension].is_looked_up || piece.divisor != dimensions[piece.dimension].divisor)
      break;
    box.emplace_back(piece.dimension, piece.digit.size);
    bytes *= piece.digit.size;
    pieces.erase(pieces.begin());
  }
  if (box.empty() || box[0].first != 0)
    throw Error("a bulk copy needs a shared tile that is contiguous along the same axis as its array");
  for (std::size_t dimension = 0; dimension < dimensions.size(); ++dimension) {
    if (!in_box(dimension) && !dimensions[dimension].shifts) box.emplace_back(dimension, 1);
  }
  return box;
}

/// Runs over the pieces that are left, and gives `issue` the axes' values at each box's corner.
Block for_each_box(TileLaunch& tiles, std::vector<Piece> pieces, Substitution corner,
                   const std::function<Block(const Substitution&)>& issue) {
  if (pieces.empty()) return issue(corner);
  const Piece piece = pieces.back();
  pieces.pop_back();
  const auto at = [&](const Expr& value) {
    corner[piece.axis] = corner.at(piece.axis) + value * piece.divisor;
    return for_each_box(tiles, pieces, corner, issue);
  };
  return piece.value ? at(piece.value) : unrolled(tiles, fmt::format("box{}", pieces.size()), piece.digit.size, at);
}

/// A view may be all padding, but a map cannot be empty. It then has one element, and every box lies past that.
void allow_empty(BulkDimension& dimension, std::int64_t far, const Ranges& ranges) {
  const Expr exists = simplify(less(0, dimension.extent), ranges);
  if (as_integer(exists) == 1) return;
  dimension.origin = select(exists, dimension.origin, far);
  dimension.extent = maximum(dimension.extent, 1);
}

/// Has the host build the map, unless it builds the same one already.
Expr handle_of(TileLaunch& tiles, TensorMap map) {
  for (const Stmt& stmt : tiles.host) {
    map.name = as<TensorMap>(stmt)->name;
    if (print(Block{stmt}) == print(Block{{map}})) return variable(map.name, Type::tensor_map);
  }
  map.name = tiles.names->fresh(map.base->name + "_map");
  tiles.host.push_back({map});
  return variable(map.name, Type::tensor_map);
}

/// The primitive, and its arguments before the coordinates. A load with no barrier to complete on only prefetches.
std::pair<std::string, std::vector<Expr>> instruction_for(const Copy& copy, bool loads, const Expr& place,
                                                          const Expr& handle, const Expr& ranks) {
  if (!loads) return {copy.engine == Engine::bulk_add ? "bulk_add" : "bulk_store", {handle, place}};
  if (!copy.barrier) return {"bulk_prefetch", {handle}};
  if (ranks) return {copy.once ? "bulk_multicast_once" : "bulk_multicast", {place, handle, copy.barrier, ranks}};
  return {copy.once ? "bulk_load_once" : "bulk_load", {place, handle, copy.barrier}};
}

/// Reads all of a tile's page numbers at once, so that no box waits for its own.
Block look_up_ahead(TileLaunch& tiles, BulkDimension& dimension) {
  if (!dimension.is_looked_up) return {};
  Buffer pages = {.name = "pages", .type = Type::i32, .shape = {dimension.size}, .space = Space::registers};
  Block block = {declare(tiles, pages)};
  append(block, unrolled(tiles, "page", dimension.size, [&](const Expr& page) -> Block {
           const Expr origin = substitute(dimension.origin, {{dimension.axis, page * dimension.divisor}});
           return {{Store{load(pages.name, pages.type, {page}), simplify(origin, tiles.scope.ranges)}}};
         }));
  dimension.origin = load(pages.name, pages.type, {udiv(variable(dimension.axis, Type::i32), dimension.divisor)});
  return block;
}

/// The instructions that move a tile through one map, which starts at the element `base`.
Block issue_boxes(TileLaunch& tiles, const Copy& copy, bool loads, std::vector<BulkDimension> dimensions,
                  const std::vector<Expr>& base) {
  const Expr& shared = (loads ? copy.target : copy.source).element;
  const Buffer& tile = buffer_of(tiles, shared);
  const Buffer& array = buffer_of(tiles, (loads ? copy.source : copy.target).element);
  for (BulkDimension& dimension : dimensions) {
    const std::int64_t far = dimensions.back().shifts ? small_limit : largest_box_side;
    if (loads && !dimension.shifts) allow_empty(dimension, far, tiles.scope.ranges);
  }
  std::vector<Piece> pieces = pieces_of(tiles, shared, dimensions);
  Substitution corner;
  for (const Piece& piece : pieces) corner[piece.axis] = 0;
  const Sharers sharers = copy.multicast > 1 ? sharers_for(tiles, pieces, copy.multicast) : Sharers();
  const bool is_shared = copy.multicast > 1 && share_among_blocks(pieces, sharers);
  const auto box = take_box(pieces, dimensions, bytes_of(tile.type));

  TensorMap map = {.base = address(array.name, array.type, base),
                   .swizzle_bytes = tile.layout.swizzle.bits == 0 ? 0 : 16 << tile.layout.swizzle.bits,
                   .rounds_to_tf32 = loads && array.type == Type::f32 && tile.type == Type::tf32};
  for (const auto& [at, side] : box) {
    const BulkDimension& dimension = dimensions[at];
    map.dimensions.push_back(
        {cast(Type::i64, dimension.extent), cast(Type::i64, dimension.stride), side, side > 1 ? dimension.step : 1});
  }
  const Expr handle = handle_of(tiles, std::move(map));

  Block block;
  for (BulkDimension& dimension : dimensions) append(block, look_up_ahead(tiles, dimension));
  append(block, for_each_box(tiles, pieces, corner, [&](const Substitution& axes) -> Block {
           auto [primitive, args] =
               instruction_for(copy, loads, address_of(in_shared(tiles, substitute(shared, axes), false)), handle,
                               is_shared ? sharers.ranks : Expr());
           const auto within = [&](const BulkDimension& dimension) -> Expr {
             if (dimension.axis.empty()) return 0;
             return umod(udiv(axes.at(dimension.axis), dimension.divisor), dimension.size) * dimension.step;
           };
           for (const auto& [at, side] : box) {
             const BulkDimension& own = dimensions[at];
             Expr coordinate = own.is_looked_up ? substitute(own.origin, axes) : own.origin + within(own);
             for (const BulkDimension& other : dimensions) {
               if (other.shifts == at)
                 coordinate = coordinate + (other.origin ? substitute(other.origin, axes) : within(other));
             }
             args.push_back(simplify(coordinate, tiles.scope.ranges));
           }
           return {effect(primitive, args)};
         }));
  return block;
}

/// Rows that start anywhere have a map for each class of them that start alike. Such a map starts at their first
/// aligned element. If the view's columns count from any other, the engine refuses the box.
Block issue_by_class(TileLaunch& tiles, const Copy& copy, const BulkDimension& columns, const BulkDimension& rows) {
  const Expr& element = copy.source.element;
  const auto start_of = [&](const Expr& row) {
    std::vector<Expr> subscripts;
    for (const Expr& subscript : element->args) subscripts.push_back(mentions(subscript, rows.axis) ? row : 0);
    return subscripts;
  };
  const Expr own = fresh_variable(tiles, "row_class", {0, rows.step - 1});
  const Expr skipped = fresh_variable(tiles, "skipped", {0, bulk_alignment - 1});
  const Expr first = fresh_variable(tiles, "first_column", {-bulk_alignment, small_limit});
  std::vector<BulkDimension> dimensions = {columns, rows};
  dimensions[0].origin = first;
  dimensions[1].origin = binary(Op::floor_div, rows.origin, rows.step);
  dimensions[1].stride = rows.stride * rows.step;
  dimensions[1].step = 1;
  // Rows that end before an aligned element have a map of one column, which every box must miss.
  Block block = {{Let{own->name, binary(Op::floor_mod, rows.origin, rows.step)}},
                 {Let{skipped->name, before_aligned(with_args(element, start_of(own)))}},
                 {Let{first->name, select(less(skipped, cast(Type::i32, columns.extent)), columns.origin - skipped,
                                          largest_box_side)}}};
  for (std::int64_t row = 0; row < rows.step; ++row) {
    dimensions[1].extent = udiv(rows.extent + (rows.step - 1 - row), rows.step);
    block.push_back(only_if(equal(own, row), issue_boxes(tiles, copy, true, dimensions, start_of(row))));
  }
  return block;
}

}  // namespace

Block expand_bulk_copy(TileLaunch& tiles, const Copy& copy) {
  const bool loads = buffer_of(tiles, copy.target.element).space == Space::shared;
  const View& global = loads ? copy.source : copy.target;
  const Buffer& tile = buffer_of(tiles, (loads ? copy.target : copy.source).element);
  const Buffer& array = buffer_of(tiles, global.element);
  const auto dimensions = (loads ? bulk_dimensions : bulk_store_dimensions)(global, array, tiles.scope);
  const auto of_class = loads && !dimensions ? bulk_class_dimensions(global, array, tiles.scope) : std::nullopt;
  if ((!dimensions && !of_class) || tile.space != Space::shared || !tiles.target->bulk_copy) {
    throw Error(fmt::format("TMA cannot address {}", print(global.element)));
  }
  if (copy.engine == Engine::bulk_add && (!tiles.sent.contains(tile.name) || array.type != Type::f32))
    throw Error("bulk_add adds a shared tile of f32 to an array, in a launch that has a producer");
  if (copy.multicast > 1 && !loads) throw Error("only a copy into shared memory can multicast");
  if (of_class) return issue_by_class(tiles, copy, of_class->front(), of_class->back());
  Block issue = issue_boxes(tiles, copy, loads, *dimensions, std::vector<Expr>(array.shape.size(), 0));
  if (loads || tiles.sent.contains(tile.name)) return issue;

  // Every thread that ever issues a store commits after each, so that all of them count groups alike.
  const std::int64_t sharing = sharing_warps(tile.layout) * tiles.target->lanes;
  const Expr leads_a_group = equal(umod(tiles.thread, warps_per_store * tiles.target->lanes), 0);
  if (sharing == 0) issue = {only_if(equal(tiles.thread, 0), issue)};
  issue.push_back(effect("bulk_commit"));
  return {only_if(leads_a_group, issue)};
}

}  // namespace warploom
