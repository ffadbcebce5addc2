#include <algorithm>

#include "schedule/tile/builder.h"
#include "schedule/tile/traits.h"

namespace warploom {
namespace {

/// The columns that the epilogue takes at once.
struct Chunk {
  Expr axis;
  Expr column;  ///< Within the tile.
};

Block for_each_chunk(TileBuilder& builder, const Expr& axis, const std::function<Block(const Chunk&)>& body) {
  const TileChoice& choice = builder.schedule->choice;
  return repeat(builder, "chunk", choice.n / choice.chunk,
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

/// An expression of the epilogue in terms of tiles. `held` has what stands for the loads that were fetched.
Expr over_tiles(const TileBuilder& builder, const Expr& value, const std::vector<std::pair<Expr, Expr>>& held,
                const Chunk& chunk) {
  const auto found = std::ranges::find(held, value, &std::pair<Expr, Expr>::first);
  if (found != held.end()) return in_chunk(builder, found->second, chunk);
  if (value->args.empty()) return in_chunk(builder, substitute(value, builder.frame.indices), chunk);
  std::vector<Expr> args;
  for (const Expr& arg : value->args) args.push_back(over_tiles(builder, arg, held, chunk));
  return with_args(value, std::move(args));
}

void store(TileBuilder& builder, Block& block, const Expr& out, const View& result, StoreMode mode) {
  const TileChoice& choice = builder.schedule->choice;
  View from = {out};
  if (mode != StoreMode::direct) {
    from = {declare_tile(builder, block, result.element->name + "_tile", out->type, Space::shared, out->args)};
    block.push_back({Copy{.target = from, .source = {out}, .depth = choice.chunk < choice.n ? 2 : 1}});
  }
  block.push_back({Copy{result, from, mode == StoreMode::bulk ? Engine::bulk : Engine::registers}});
}

Block finish_chunk(TileBuilder& builder, std::vector<std::pair<Expr, Expr>> held, const std::vector<Expr>& late,
                   const Chunk& chunk) {
  const TileForm& form = builder.schedule->form;
  Block block;
  for (const Expr& element : late) held.emplace_back(element, fetch(builder, block, element, chunk));
  const Expr inside = in_chunk(builder, clip_of({form.sides.data(), &form.sides[1]}, builder.frame), chunk);
  std::vector<Expr> outs;
  for (const Store& result : form.results) {
    const Expr value = over_tiles(builder, result.value, held, chunk);
    // What is still read from memory here may only be read for points that exist.
    const bool reads_memory = contains(value, [&](const Expr& node) {
      const bool moves = !std::ranges::all_of(node->args, [](const Expr& arg) { return as_integer(arg).has_value(); });
      return node->op == Op::call || (node->op == Op::load && builder.facts.buffers.contains(node->name) && moves);
    });
    outs.push_back(declare_tile(builder, block, result.target->name + "_out", value->type, Space::registers,
                                {builder.axes[0], chunk.axis}));
    block.push_back({Map{{outs.back(), reads_memory ? inside : Expr()}, value}});
  }
  for (std::size_t at = 0; at < outs.size(); ++at) {
    const View result = point_view(form.results[at].target, form, builder.frame, builder.facts.ranges);
    store(builder, block, outs[at], in_chunk(builder, result, chunk), builder.schedule->stores[at]);
  }
  return block;
}

/// Each block publishes its share of the sum. The last to arrive adds all shares up in one order, whichever block it
/// is, and runs the epilogue.
Block after_arrival(TileBuilder& builder, Block epilogue, const Expr& tile, const Expr& tiles, const Expr& part,
                    const Expr& chunk_axis) {
  const TileChoice& choice = builder.schedule->choice;
  const Expr rows_exist = clip_of({&builder.schedule->form.sides.at(side_of(choice, 0))}, builder.frame);
  Block block = {{Note{"Publish this block's share of the sum."}}};
  Block gather = {{Note{"The last block to arrive adds the shares up, always in the same order."}}};
  for (const Expr& accumulator : builder.accumulators) {
    const Buffer& shares = declare_workspace(builder, accumulator->name + "_shares", accumulator->type,
                                             {tiles, choice.split_k, choice.m, choice.n});
    const auto share = [&](const Expr& which) {
      return View{load(shares.name, shares.type, {tile, which, builder.axes[0], builder.axes[1]}), rows_exist};
    };
    block.push_back({Copy{share(part), {accumulator}}});
    gather.push_back({Map{{accumulator}, constant(accumulator->type, 0)}});
    append(gather, for_each_chunk(builder, chunk_axis, [&](const Chunk& chunk) {
             Block sum = repeat(builder, "other", choice.split_k, [&](const Expr& which) {
               Block add;
               const Expr held =
                   declare_tile(builder, add, "share", shares.type, Space::registers, {builder.axes[0], chunk.axis});
               add.push_back({Copy{{held}, in_chunk(builder, share(which), chunk)}});
               add.push_back({Map{{in_chunk(builder, accumulator, chunk)}, held, Op::add}});
               return add;
             });
             constexpr int most_unrolled_elements = 1 << 16;
             as<For>(sum[0])->unrolled = choice.split_k * choice.m * choice.n <= most_unrolled_elements;
             return sum;
           }));
  }
  append(gather, std::move(epilogue));
  block.push_back({Arrival{declare_counters(builder, tiles, tile), choice.split_k, std::move(gather)}});
  return block;
}

}  // namespace

Epilogue build_epilogue(TileBuilder& builder, const Expr& tile, const Expr& tiles, const Expr& part) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  const TileChoice& choice = schedule.choice;
  Epilogue epilogue;
  std::vector<std::pair<Expr, Expr>> held;
  for (std::size_t at = 0; at < form.products.size(); ++at)
    held.emplace_back(form.products[at].sum, builder.accumulators[at]);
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
  append(epilogue.after,
         for_each_chunk(builder, axis, [&](const Chunk& chunk) { return finish_chunk(builder, held, late, chunk); }));
  if (choice.split_k > 1) epilogue.after = after_arrival(builder, std::move(epilogue.after), tile, tiles, part, axis);
  return epilogue;
}

}  // namespace warploom
