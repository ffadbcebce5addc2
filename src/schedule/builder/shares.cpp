#include "schedule/builder/builder.h"

namespace warploom {
namespace {

/// `a * b // c`, where the product may not fit an `i32`.
Expr scaled(const Expr& a, const Expr& b, const Expr& c) {
  return cast(Type::i32, udiv(cast(Type::i64, a) * cast(Type::i64, b), cast(Type::i64, c)));
}

}  // namespace

Expr split_steps(PlanBuilder& builder, Block& block, const Expr& id, const Expr& tiles, GridItem& item) {
  const int parts = builder.plan->choice.split;
  if (parts == 1) return id;
  Expr tile = name_value(builder, block, "tile", umod(id, tiles));
  item.share = {.count = parts,
                .part = name_value(builder, block, "part", udiv(id, tiles)),
                .first_slot = tile * parts,
                .slots = item.count,
                .counter = tile,
                .counters = tiles};
  return tile;
}

Expr stream_steps(PlanBuilder& builder, Block& block, const Expr& id, const Expr& tiles, GridItem& item) {
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  const LaunchPlan& plan = *builder.plan;
  const Expr wave = blocks_in_wave(*builder.facts.target, plan.choice);
  const std::size_t axis = splittable_loop(plan.tiling, plan.nesting)->item;
  item.steps = count_tiles(builder, plan.tiling.axes[axis].dims, plan.boxes[axis], "steps");
  const Expr& steps = item.steps.all;
  const Expr last_tiles = host_count(builder, "last_tiles", umod(cast(Type::i64, tiles) - 1, wave) + 1);
  const Expr dealt = host_count(builder, "dealt_steps", cast(Type::i64, last_tiles) * steps);
  const Expr takers = host_count(builder, "takers", minimum(cast(Type::i64, dealt), wave));
  const Expr whole = tiles - last_tiles;
  item.count = host_count(builder, "work", cast(Type::i64, whole) + wave * 2);
  builder.facts.ranges[id->name] = {0, range_of(item.count, builder.facts.ranges).high};

  const Expr is_whole = less(id, whole);
  const Expr taker = name("taker", umod(id, wave));
  const Expr begin = name("begin", scaled(minimum(taker, takers), dealt, takers));
  const Expr end = name("end", scaled(minimum(taker + 1, takers), dealt, takers));
  const Expr shared = name("shared_tile", udiv(begin, steps) + select(less(id, whole + wave), 0, 1));
  const Expr offset = name("offset", shared * steps);
  const auto taker_of = [&](const Expr& step) {
    return cast(Type::i32, udiv((cast(Type::i64, step) + 1) * takers - 1, cast(Type::i64, dealt)));
  };
  const Expr first_taker = name("first_taker", taker_of(offset));
  Share& share = item.share;
  share.first_step = name("first_step", maximum(select(is_whole, 0, begin - offset), 0));
  share.end_step = name("end_step", minimum(select(is_whole, steps, end - offset), steps));
  share.count = name("shares", select(is_whole, 1, taker_of(offset + steps - 1) - first_taker + 1));
  share.part = taker - first_taker;
  share.first_slot = first_taker + shared;
  share.slots = wave * 2;
  share.counter = shared;
  share.counters = wave;
  share.exists = less(share.first_step, share.end_step);
  return name("tile", maximum(minimum(select(is_whole, id, whole + shared), tiles - 1), 0));
}

void take_share(PlanBuilder& builder, Block& block, const Share& share, For& loop) {
  if (share.first_step) {
    std::tie(loop.begin, loop.end) = std::pair(share.first_step, share.end_step);
    return;
  }
  const Expr steps = name_value(builder, block, "steps", maximum(loop.end - loop.begin, 0));
  loop.end = name_value(builder, block, "own_end", loop.begin + scaled(steps, share.part + 1, share.count));
  loop.begin = name_value(builder, block, "own_first", loop.begin + scaled(steps, share.part, share.count));
}

View declare_shares(PlanBuilder& builder, std::size_t value, const Share& share, const Expr& part) {
  const LaunchPlan& plan = *builder.plan;
  const Expr& total = tile_of(builder, plan.tiling.flow.values[value].total);
  const auto extent_of = [&](const Expr& axis) {
    return std::ranges::find(builder.launch.axes, axis->name, &Axis::name)->extent;
  };
  std::vector<Expr> shape = {share.slots, extent_of(total->args[0])};
  std::vector<Expr> subscripts = {share.first_slot + part, total->args[0]};
  if (total->args.size() > 1) {
    const Atom& atom = *plan.choice.family;
    const Expr& column = total->args[1];
    const std::int64_t line = atom.c.dimensions[1].back().place == Place::slot && !atom.scalar ? 8 : extent_of(column);
    shape = {shape[0], extent_of(column) / line, shape[1], line};
    subscripts = {subscripts[0], udiv(column, line), subscripts[1], umod(column, line)};
  }
  const Buffer& shares = declare_workspace(builder, total->name + "_shares", total->type, shape);
  return {load(shares.name, shares.type, subscripts),
          clip_of({&plan.tiling.axes[plan.tiling.tasks[value].rows].dims}, builder.frame)};
}

}  // namespace warploom
