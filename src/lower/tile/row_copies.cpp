#include "lower/tile/row_copies.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/realign.h"
#include "ir/print.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

/// A tile as rows of runs, of which a warp takes `across` from each of `down` rows at once.
struct Rows {
  const Copy* copy = nullptr;
  std::array<std::string, 2> axes;  ///< Along the rows, and along one row.
  std::int64_t count = 0;
  std::int64_t columns = 0;
  std::int64_t width = 1;  ///< Elements in a run.
  std::int64_t across = 1;
  std::int64_t down = 1;
  int bytes = 1;  ///< Of an element.
  RunClip clip;
  Buffer ends;  ///< The last vector of each misaligned row.
};

Expr on_row(const TileLaunch& tiles, const Rows& rows, const Expr& expr, const Expr& row, const Expr& column) {
  return simplify(substitute(expr, {{rows.axes[0], row}, {rows.axes[1], column}}), tiles.scope.ranges);
}

Rows rows_of(const TileLaunch& tiles, const Copy& copy) {
  const Buffer& tile = buffer_of(tiles, copy.target.element);
  const Buffer& array = buffer_of(tiles, copy.source.element);
  const std::size_t inner = contiguous_dimension(tile.layout);
  const std::vector<Expr>& subscripts = copy.target.element->args;
  Rows rows = {.copy = &copy,
               .axes = {axis_in(subscripts[3 - inner], tiles.scope), axis_in(subscripts[inner], tiles.scope)},
               .bytes = bytes_of(tile.type)};
  const bool is_plain = !rows.axes[0].empty() && !rows.axes[1].empty() &&
                        (copy.engine == Engine::async || is_grid(copy.source.element, tiles.scope));
  const auto clip = is_plain ? clip_of_row(copy.source, array, rows.axes[1], tiles.scope) : std::nullopt;
  if (!clip) throw Error(fmt::format("a producer's threads cannot copy {}", print(copy.source.element)));
  rows.clip = *clip;
  rows.count = tiles.scope.axes.at(rows.axes[0]);
  rows.columns = tiles.scope.axes.at(rows.axes[1]);
  rows.width = tiles.target->vector_bytes / rows.bytes;
  while (copy.engine == Engine::async &&
         !is_aligned_run(copy.source.element, array, rows.axes[1], rows.width, tiles.scope)) {
    rows.width /= 2;
  }
  const std::int64_t line = tile.layout.dimensions[inner].back().size;
  if (rows.width * rows.bytes < word_bytes || line % rows.width != 0)
    throw Error(fmt::format("{} is not aligned enough for an asynchronous copy", print(copy.source.element)));
  rows.across = line / rows.width;
  rows.down = tiles.target->lanes / rows.across;
  return rows;
}

/// The bytes by which the row starts after an aligned vector. Rows that lie a multiple of `width` apart have the same.
Expr head_of(const TileLaunch& tiles, const Rows& rows, const Expr& row) {
  if (rows.copy->engine != Engine::realigned) return 0;
  const Expr first = on_row(tiles, rows, rows.copy->source.element, row, 0);
  return misalignment(first, tiles.target->vector_bytes);
}

Expr run_in_tile(const TileLaunch& tiles, const Rows& rows, const Expr& row, const Expr& column) {
  return address_of(in_shared(tiles, on_row(tiles, rows, rows.copy->target.element, row, column)));
}

Expr end_of_row(const Rows& rows, const Expr& row) {
  return address(rows.ends.name, rows.ends.type,
                 {(rows.copy->target.element->args[0] * rows.count + row) * rows.width});
}

Stmt fetch_run(const TileLaunch& tiles, const Rows& rows, const Expr& to, const Expr& row, const Expr& column,
               const Expr& head) {
  const auto first = [&](const Expr& expr) { return on_row(tiles, rows, expr, row, 0); };
  const Expr start = column - udiv(head, rows.bytes);
  const Expr count = rows.clip.count ? minimum(first(rows.clip.count), rows.columns) : rows.columns;
  const Expr end = select(first(rows.clip.whole), maximum(minimum(count - start, rows.width), 0) * rows.bytes, 0);
  const Expr from = address_of(on_row(tiles, rows, rows.copy->source.element, row, start));
  return only_if(less(row, rows.count),
                 {effect("copy_async_part", {to, from, select(equal(column, 0), head, 0), end},
                         {rows.width * rows.bytes, rows.copy->engine == Engine::async ? 1 : 0})});
}

/// One thread's runs of a tile. They are numbered along a row first.
struct Deal {
  Expr row;  ///< Its first.
  Expr column;
  Expr head;
  std::int64_t row_step = 1;
  std::int64_t per_row = 1;
  std::int64_t runs = 1;
};

Deal deal(TileLaunch& tiles, const Rows& rows, Block& block) {
  // All roles are whole groups of warps, so this counts from the first of its own.
  const Expr warp = umod(tiles.warp, copying_warps);
  Deal dealt = {.row = warp * rows.down + udiv(tiles.lane, rows.across),
                .column = umod(tiles.lane, rows.across) * rows.width,
                .head = 0,
                .row_step = copying_warps * rows.down,
                .per_row = rows.columns / rows.across / rows.width};
  dealt.runs = divide_up(rows.count, dealt.row_step) * dealt.per_row;
  if (rows.copy->engine != Engine::realigned) return dealt;
  dealt.head = fresh_variable(tiles, "head", {0, tiles.target->vector_bytes - 1});
  block.push_back({Let{dealt.head->name, head_of(tiles, rows, dealt.row)}});
  return dealt;
}

std::pair<Expr, Expr> place_of(const Rows& rows, const Deal& dealt, const Expr& run) {
  return {dealt.row + udiv(run, dealt.per_row) * dealt.row_step,
          dealt.column + umod(run, dealt.per_row) * (rows.across * rows.width)};
}

Block fetch_rows(TileLaunch& tiles, const Rows& rows) {
  Block block;
  const int threads = copying_warps * tiles.target->lanes;
  const Expr thread = umod(tiles.thread, threads);
  const Deal dealt = deal(tiles, rows, block);
  append(block, unrolled(tiles, "i", dealt.runs, [&](const Expr& run) -> Block {
           const auto [row, column] = place_of(rows, dealt, run);
           return {fetch_run(tiles, rows, run_in_tile(tiles, rows, row, column), row, column, dealt.head)};
         }));
  if (rows.copy->engine != Engine::realigned) return block;
  const Expr head = fresh_variable(tiles, "end_head", {0, tiles.target->vector_bytes - 1});
  block.push_back({Let{head->name, head_of(tiles, rows, thread)}});
  append(block, unrolled(tiles, "i", divide_up(rows.count, threads), [&](const Expr& round) -> Block {
           const Expr row = round * threads + thread;
           return {fetch_run(tiles, rows, end_of_row(rows, row), row, rows.columns, head)};
         }));
  return block;
}

/// Reads the data in the copy's subscripts for each of a thread's rows, and has `copy` take it from there.
void look_up_rows(TileLaunch& tiles, Copy& copy, RowCopy& result) {
  const Rows rows = rows_of(tiles, copy);
  const Deal dealt = deal(tiles, rows, result.lookups);
  for (const Expr& subscript : std::vector(copy.source.element->args)) {
    if (!has_load(subscript)) continue;
    Buffer numbers = {
        .name = "row_numbers", .type = Type::i32, .shape = {dealt.runs / dealt.per_row}, .space = Space::registers};
    result.lookups.push_back(declare(tiles, numbers));
    append(result.lookups, unrolled(tiles, "i", dealt.runs / dealt.per_row, [&](const Expr& at) -> Block {
             const Expr row = minimum(dealt.row + at * dealt.row_step, rows.count - 1);
             return {{Store{load(numbers.name, numbers.type, {at}), on_row(tiles, rows, subscript, row, 0)}}};
           }));
    const Expr number = load(numbers.name, numbers.type, {udiv(variable(rows.axes[0], Type::i32), dealt.row_step)});
    for (Expr* expr : {&copy.source.element, &copy.source.where})
      *expr = rewrite(*expr, [&](const Expr& node) { return node == subscript ? number : node; });
  }
}

/// A run and the next make a window, whose middle is the run's true content. A row belongs to one warp, which goes
/// along it, so a run is overwritten only after the lane before has read it.
Block shift_rows(TileLaunch& tiles, const Rows& rows) {
  const int vector = tiles.target->vector_bytes;
  const int words = vector / word_bytes;
  Block block;
  const Deal dealt = deal(tiles, rows, block);
  const std::int64_t batches = divide_up(dealt.runs, 4);
  const std::int64_t together = divide_up(dealt.runs, batches);
  append(block, unrolled(tiles, "batch", batches, [&](const Expr& batch) {
           Buffer windows = {
               .name = "windows", .type = Type::i32, .shape = {together * 2 * words}, .space = Space::registers};
           Block body = {declare(tiles, windows)};
           const auto each_run = [&](const std::function<Block(const Expr&, const Expr&, const Expr&)>& work) {
             append(body, unrolled(tiles, "i", together, [&](const Expr& run) -> Block {
                      const auto [row, column] = place_of(rows, dealt, batch * together + run);
                      return {only_if(less(row, rows.count), work(row, column, run * (2 * words)))};
                    }));
           };
           const auto read = [&](const Expr& word, const Expr& from) {
             return effect("copy_bytes", {address(windows.name, windows.type, {word}), from}, {vector});
           };
           each_run([&](const Expr& row, const Expr& column, const Expr& word) -> Block {
             const Expr next = column + rows.width;
             return {read(word, run_in_tile(tiles, rows, row, column)),
                     only_if(less(next, rows.columns), {read(word + words, run_in_tile(tiles, rows, row, next))},
                             {read(word + words, end_of_row(rows, row))})};
           });
           body.push_back(effect("sync_warp"));
           each_run([&](const Expr& row, const Expr& column, const Expr& word) {
             Block shift =
                 shift_words(windows.name, words, dealt.head, rows.bytes, fresh_variable(tiles, "w", {}), word);
             shift.push_back(effect(
                 "copy_bytes", {run_in_tile(tiles, rows, row, column), address(windows.name, windows.type, {word})},
                 {vector}));
             return shift;
           });
           return body;
         }));
  return block;
}

}  // namespace

RowCopy copy_rows(TileLaunch& tiles, Copy copy) {
  RowCopy result;
  if (copy.engine == Engine::async) look_up_rows(tiles, copy, result);
  Rows rows = rows_of(tiles, copy);
  if (copy.engine == Engine::realigned) {
    const Expr& tile = copy.target.element;
    rows.ends = {.name = tile->name + "_ends",
                 .type = tile->type,
                 .shape = {copy.depth * rows.count * rows.width},
                 .space = Space::shared};
    result.declarations = {declare(tiles, rows.ends)};
    tiles.produced.insert(rows.ends.name);
    result.shift = shift_rows(tiles, rows);
  }
  result.fetch = fetch_rows(tiles, rows);
  return result;
}

}  // namespace warploom
