#include <algorithm>

#include "analysis/pooled.h"
#include "schedule/tile/builder.h"
#include "schedule/tile/traits.h"

namespace warploom {
namespace {

/// The columns that the epilogue takes at once.
struct Chunk {
  Expr axis;
  Expr column;  ///< Within the tile.
};

Block for_each_chunk(TileBuilder& builder, const Expr& axis, int columns,
                     const std::function<Block(const Chunk&)>& body) {
  const TileChoice& choice = builder.schedule->choice;
  return repeat(builder, "chunk", columns / choice.chunk,
                [&](const Expr& index) { return body({axis, index * choice.chunk + axis}); });
}

Expr in_chunk(const TileBuilder& builder, const Expr& expr, const Chunk& chunk) {
  return substitute(expr, {{builder.axes[1]->name, chunk.column}});
}

View in_chunk(const TileBuilder& builder, const View& view, const Chunk& chunk) {
  return {in_chunk(builder, view.element, chunk), in_chunk(builder, view.where, chunk)};
}

/// Reads one of the epilogue's operands into registers, and returns its element there.
Expr fetch(TileBuilder& builder, Block& block, const Expr& element, const Chunk& chunk) {
  const TileSchedule& schedule = *builder.schedule;
  std::vector<Expr> axes;
  if (mentions(element, schedule.form.sides.at(side_of(schedule.choice, 0)))) axes.push_back(builder.axes[0]);
  if (mentions(element, schedule.form.sides.at(side_of(schedule.choice, 1)))) axes.push_back(chunk.axis);
  Expr held = declare_tile(builder, block, element->name + "_in", element->type, Space::registers, axes);
  const View view = point_view(element, schedule.form, builder.frame, builder.facts.ranges);
  block.push_back({Copy{{held}, in_chunk(builder, view, chunk)}});
  return held;
}

Block finish_chunk(TileBuilder& builder, Held held, const std::vector<Expr>& late, const Chunk& chunk) {
  const TileForm& form = builder.schedule->form;
  Block block;
  for (const Expr& element : late) held.emplace_back(element, fetch(builder, block, element, chunk));
  const Expr inside = in_chunk(builder, clip_of_results(form, builder.frame, builder.facts.ranges), chunk);
  std::vector<Expr> outs;
  for (const Store& result : form.results) {
    const Expr value = in_chunk(builder, over_tiles(result.value, builder.frame, builder.facts.ranges, held), chunk);
    outs.push_back(declare_tile(builder, block, result.target->name + "_out", value->type, Space::registers,
                                {builder.axes[0], chunk.axis}));
    block.push_back({Map{{outs.back(), reads_at_each_point(value, builder.facts) ? inside : Expr()}, value}});
  }
  for (std::size_t at = 0; at < outs.size(); ++at) {
    const View result = point_view(form.results[at].target, form, builder.frame, builder.facts.ranges);
    const TileChoice& choice = builder.schedule->choice;
    store_tile(builder, block, outs[at], in_chunk(builder, result, chunk), builder.schedule->stores[at],
               choice.chunk < stored_columns(form, choice) ? 2 : 1);
  }
  return block;
}

/// Workspace for the shares of one sum, as a function from a share's number to its tile. A warp's instruction moves
/// neighbouring bytes of it.
std::function<View(const Expr&)> declare_shares(TileBuilder& builder, const Expr& accumulator, const Share& share) {
  const TileChoice& choice = builder.schedule->choice;
  const int line = choice.atom->c.dimensions[1].back().place == Place::slot && !choice.atom->scalar ? 8 : choice.n;
  const Buffer& shares = declare_workspace(builder, accumulator->name + "_shares", accumulator->type,
                                           {share.slots, choice.n / line, choice.m, line});
  const Expr& column = builder.axes[1];
  const Expr rows_exist = clip_of({&builder.schedule->form.sides.at(side_of(choice, 0))}, builder.frame);
  return [=, &builder](const Expr& part) {
    const Expr element = load(shares.name, shares.type,
                              {share.first_slot + part, udiv(column, line), builder.axes[0], umod(column, line)});
    return View{simplify(element, builder.facts.ranges), rows_exist};
  };
}

/// Adds up all of a tile's shares, with as many loads in flight as the compiler can hold.
Block add_shares(TileBuilder& builder, const Expr& accumulator, const std::function<View(const Expr&)>& share_at,
                 const Expr& count, const Expr& chunk_axis) {
  const TileChoice& choice = builder.schedule->choice;
  const auto add = [&](const Expr& part, const Chunk& chunk) {
    Block block;
    const Expr held =
        declare_tile(builder, block, "share", accumulator->type, Space::registers, {builder.axes[0], chunk.axis});
    block.push_back({Copy{{held}, in_chunk(builder, share_at(part), chunk)}});
    block.push_back({Map{{in_chunk(builder, accumulator, chunk)}, held, Op::add}});
    return block;
  };
  constexpr int most_unrolled_elements = 1 << 17;
  const Expr part = variable(builder.names->fresh("other"), Type::i32);
  builder.facts.ranges[part->name] = {0, Range::unbounded};
  const auto parts = as_integer(count);
  return {
      {Map{{accumulator}, constant(accumulator->type, 0)}},
      {For{.index = part,
           .begin = 0,
           .end = count,
           .step = 1,
           .body = for_each_chunk(builder, chunk_axis, choice.n, [&](const Chunk& chunk) { return add(part, chunk); }),
           .unrolled = parts && *parts * choice.m * choice.n <= most_unrolled_elements}}};
}

/// Each block publishes its share of the sum. The last to arrive adds all shares up in one order, whichever block it
/// is, and runs the epilogue.
Block after_arrival(TileBuilder& builder, Block epilogue, const Share& share, const Expr& chunk_axis) {
  Block publish = {{Note{"Publish this block's share of the sum."}}};
  Block gather = {{Note{"The last block to arrive adds the shares up, always in the same order."}}};
  for (const Expr& accumulator : builder.accumulators) {
    const auto share_at = declare_shares(builder, accumulator, share);
    publish.push_back({Copy{share_at(share.part), {accumulator}}});
    append(gather, add_shares(builder, accumulator, share_at, share.count, chunk_axis));
  }
  for (Block* block : {&publish, &gather}) {
    if (!as_integer(share.count)) *block = {{If{less(1, share.count), *block}}};
  }
  append(gather, std::move(epilogue));
  publish.push_back(
      {Arrival{declare_counters(builder, share.counters, share.counter), share.count, std::move(gather)}});
  return publish;
}

/// The points of a pool are the outermost digit of the tile's columns.
Held hold_sums(const TileBuilder& builder) {
  const TileForm& form = builder.schedule->form;
  const int columns = stored_columns(form, builder.schedule->choice);
  Held held;
  for (std::size_t at = 0; at < form.products.size(); ++at) {
    const Expr& sums = builder.accumulators[at];
    held.emplace_back(form.products[at].sum, sums);
    for (int point = 0; point < pool_of(form); ++point) {
      held.emplace_back(pooled_sum(form.products[at].sum, point),
                        with_args(sums, {builder.axes[0], builder.axes[1] + point * columns}));
    }
  }
  return held;
}

}  // namespace

Epilogue build_epilogue(TileBuilder& builder, const Share& share) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  const TileChoice& choice = schedule.choice;
  Epilogue epilogue;
  const int columns = stored_columns(form, choice);
  Held held = hold_sums(builder);
  std::vector<Expr> late;
  // An opaque fragment has no rows or columns to broadcast along, so its epilogue reads memory element by element.
  for (const Expr& element : choice.atom->opaque ? std::vector<Expr>() : epilogue_loads(form)) {
    const bool is_matrix = mentions(element, form.sides[0]) && mentions(element, form.sides[1]);
    if (is_matrix ? schedule.matrices_early : schedule.vectors_early) {
      held.emplace_back(element, fetch(builder, epilogue.before, element, {builder.axes[1], builder.axes[1]}));
    } else {
      late.push_back(element);
    }
  }
  const Expr axis =
      choice.chunk == choice.n ? builder.axes[1] : add_axis(builder, builder.names->fresh("column"), choice.chunk);
  epilogue.after = {{Note{"The epilogue."}}};
  append(epilogue.after, for_each_chunk(builder, axis, columns,
                                        [&](const Chunk& chunk) { return finish_chunk(builder, held, late, chunk); }));
  if (as_integer(share.count) != 1) epilogue.after = after_arrival(builder, std::move(epilogue.after), share, axis);
  return epilogue;
}

}  // namespace warploom
