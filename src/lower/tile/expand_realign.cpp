#include <algorithm>

#include "common/realign.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

/// A copy from a shared tile to rows of global memory.
struct RowStore {
  const Copy* copy = nullptr;
  std::array<std::string, 2> axes;  ///< Along the rows, and along one row.
  std::int64_t width = 1;           ///< Elements in a vector.
  RunClip clip;                     ///< Of a whole row.
};

/// What one thread knows of the row that it is at.
struct RowAt {
  Expr row;
  Expr place;  ///< Among the threads on this row.
  Expr head;   ///< Elements before the first aligned vector.
  Expr count;  ///< Elements that exist; not positive if the row does not.
};

Expr at_point(const TileLaunch& tiles, const RowStore& store, const Expr& expr, const Expr& row, const Expr& column) {
  return simplify(substitute(expr, {{store.axes[0], row}, {store.axes[1], column}}), tiles.scope.ranges);
}

/// Deals `places` threads to each row. Only a few passes are unrolled: the vendor's compiler would keep the addresses
/// of them all in registers throughout the main loop.
Block over_rows(TileLaunch& tiles, const RowStore& store, std::int64_t places,
                const std::function<Block(const RowAt&)>& body) {
  const std::int64_t rows = tiles.scope.axes.at(store.axes[0]);
  const std::int64_t columns = tiles.scope.axes.at(store.axes[1]);
  const int bytes = bytes_of(store.copy->target.element->type);
  const std::int64_t passes = divide_up(rows * places, tiles.team_threads);
  const std::int64_t rounds = divide_up(passes, 4);
  const std::int64_t together = divide_up(passes, rounds);
  const Expr round = fresh_variable(tiles, "round", {0, rounds - 1});
  Block one_round = unrolled(tiles, "i", together, [&](const Expr& pass) {
    const Expr item = (round * together + pass) * tiles.team_threads + tiles.thread;
    const RowAt at = {fresh_variable(tiles, "row", {0, rows - 1}), umod(item, places),
                      fresh_variable(tiles, "head", {0, store.width - 1}), fresh_variable(tiles, "count", {})};
    const auto first = [&](const Expr& expr) { return at_point(tiles, store, expr, at.row, 0); };
    const Expr past = misalignment(first(store.copy->target.element), static_cast<int>(store.width * bytes));
    const Expr count = store.clip.count ? minimum(first(store.clip.count), columns) : columns;
    Block block = {{Let{at.row->name, minimum(udiv(item, places), rows - 1)}},
                   {Let{at.head->name, umod(store.width - udiv(past, bytes), store.width)}},
                   {Let{at.count->name, select(both(less(item, rows * places), first(store.clip.whole)), count, 0)}}};
    append(block, body(at));
    return block;
  });
  return {{For{round, 0, rounds, 1, std::move(one_round)}}};
}

/// An aligned vector of the row straddles two of the tile's.
Block store_vector(TileLaunch& tiles, const RowStore& store, const RowAt& at) {
  const Copy& copy = *store.copy;
  const int bytes = bytes_of(copy.target.element->type);
  const int words = tiles.target->vector_bytes / word_bytes;
  Buffer window = {.name = "window", .type = Type::i32, .shape = {2 * words}, .space = Space::registers};
  Block block = {declare(tiles, window)};
  const std::int64_t last = tiles.scope.axes.at(store.axes[1]) / store.width - 1;
  for (const int half : {0, 1}) {
    const Expr from = at_point(tiles, store, copy.source.element, at.row, minimum(at.place + half, last) * store.width);
    block.push_back(effect("copy_bytes",
                           {address(window.name, window.type, {half * words}), address_of(in_shared(tiles, from))},
                           {tiles.target->vector_bytes}));
  }
  append(block, shift_words(window.name, words, at.head * bytes, bytes, fresh_variable(tiles, "w", {})));
  const Expr column = at.head + at.place * store.width;
  const Expr to = address_of(at_point(tiles, store, copy.target.element, at.row, column));
  block.push_back(
      only_if(less_equal(column + store.width, at.count),
              {effect("copy_bytes", {to, address(window.name, window.type, {0})}, {tiles.target->vector_bytes})}));
  return block;
}

/// Half of the threads take the elements before the row's vectors, and the others those after them.
Block store_end(TileLaunch& tiles, const RowStore& store, const RowAt& at) {
  const Expr is_head = less(at.place, store.width);
  const Expr tail = at.head + udiv(maximum(at.count - at.head, 0), store.width) * store.width;
  const Expr column = fresh_variable(tiles, "end", {0, Range::unbounded});
  const Expr inside = minimum(column, tiles.scope.axes.at(store.axes[1]) - 1);
  const Expr from = in_shared(tiles, at_point(tiles, store, store.copy->source.element, at.row, inside));
  const Expr value = variable(tiles.names->fresh("value"), from->type);
  return {{Let{column->name, select(is_head, at.place, tail + at.place - store.width)}},
          {Let{value->name, from}},
          only_if(less(column, select(is_head, minimum(at.head, at.count), at.count)),
                  {{Store{at_point(tiles, store, store.copy->target.element, at.row, column), value}}})};
}

}  // namespace

Block store_realigned(TileLaunch& tiles, const Copy& copy, const Spread& spread) {
  const Buffer& tile = buffer_of(tiles, copy.source.element);
  const std::int64_t width = tiles.target->vector_bytes / bytes_of(tile.type);
  const std::string& axis = spread.axes[1];
  const std::int64_t columns = tiles.scope.axes.at(axis);
  const std::int64_t line = tile.layout.dimensions[contiguous_dimension(tile.layout)].back().size;
  if (widest_run(tiles, spread, copy).width * 2 >= width || columns < 4 * width || line % width != 0) return {};

  const auto clip = clip_of_row(copy.target, buffer_of(tiles, copy.target.element), axis, tiles.scope);
  if (!clip) return {};
  const RowStore store = {&copy, {spread.axes[0], axis}, width, *clip};
  Block block =
      over_rows(tiles, store, columns / width, [&](const RowAt& at) { return store_vector(tiles, store, at); });
  append(block, over_rows(tiles, store, 2 * width, [&](const RowAt& at) { return store_end(tiles, store, at); }));
  return block;
}

}  // namespace warploom
