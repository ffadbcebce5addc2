#include "schedule/tile/builder.h"
#include "schedule/tile/tile_order.h"

namespace warploom {
namespace {

/// `a * b // c`, where the product may not fit an `i32`.
Expr scaled(const Expr& a, const Expr& b, const Expr& c) {
  return cast(Type::i32, udiv(cast(Type::i64, a) * cast(Type::i64, b), cast(Type::i64, c)));
}

/// Items number the tiles, once for each equal share of the steps. Returns the item's tile.
Expr split_steps(TileBuilder& builder, Block& block, const Expr& id, const Expr& tiles, TileWork& work) {
  const int parts = builder.schedule->choice.split_k;
  const Expr& steps = work.steps.all;
  work.count = host_count(builder, "work", cast(Type::i64, tiles) * parts);
  builder.facts.ranges[id->name] = {0, range_of(work.count, builder.facts.ranges).high};
  work.share = {0, steps};
  if (parts == 1) return id;
  Expr tile = name_value(builder, block, "tile", umod(id, tiles));
  const Expr part = name_value(builder, block, "part", udiv(id, tiles));
  work.share = {.first_step = name_value(builder, block, "first_step", scaled(steps, part, parts)),
                .end_step = name_value(builder, block, "end_step", scaled(steps, part + 1, parts)),
                .count = parts,
                .part = part,
                .first_slot = tile * parts,
                .slots = work.count,
                .counter = tile,
                .counters = tiles};
  return tile;
}

/// Whole waves take a tile an item. The steps of the last wave's tiles are dealt evenly to all blocks, in two more
/// waves of items, since a block's run of steps may cross into a second tile. Returns the item's tile.
Expr stream_steps(TileBuilder& builder, Block& block, const Expr& id, const Expr& tiles, TileWork& work) {
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  const Expr wave = work.blocks;
  const Expr& steps = work.steps.all;
  const Expr last_tiles = host_count(builder, "last_tiles", umod(cast(Type::i64, tiles) - 1, wave) + 1);
  const Expr dealt = host_count(builder, "dealt_steps", cast(Type::i64, last_tiles) * steps);
  const Expr takers = host_count(builder, "takers", minimum(cast(Type::i64, dealt), wave));
  const Expr whole = tiles - last_tiles;
  work.count = host_count(builder, "work", cast(Type::i64, whole) + wave * 2);
  builder.facts.ranges[id->name] = {0, range_of(work.count, builder.facts.ranges).high};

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
  Share& share = work.share;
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

}  // namespace

/// Tiles are numbered with the blocks of a cluster innermost, then the tiles of a batch in their order, then the
/// batches.
TileWork find_work(TileBuilder& builder, Block& block, const Expr& id) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  const TileChoice& choice = schedule.choice;
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  const Group batch = form.segments ? Group() : form.batch;
  const Boxes ones(batch.size(), 1);
  const Counts batches = count_tiles(builder, batch, ones, "batches");
  std::array<Counts, 2> counts;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::size_t side = side_of(choice, axis);
    counts.at(axis) = count_tiles(builder, without_pool(form.sides.at(side)), schedule.side_boxes.at(side), "tiles");
  }
  const int size = cluster_size(choice);
  const auto clusters_along = [&](std::size_t axis, const char* stem) {
    const Expr& all = counts.at(axis).all;
    const int blocks = choice.cluster.at(axis);
    const int classes = choice.classes.at(axis);
    if (blocks * classes == 1) return all;
    return host_count(builder, stem, ceil_div(cast(Type::i64, all), blocks * classes) * classes);
  };
  const Expr rows = clusters_along(0, "cluster_rows");
  const Expr columns = clusters_along(1, "cluster_columns");
  const Expr per_batch = host_count(builder, "batch_tiles", cast(Type::i64, rows) * columns);
  const Expr tiles = host_count(builder, "tiles", cast(Type::i64, per_batch) * batches.all * size);
  TileWork work = {.blocks = multiprocessors_for(*builder.facts.target, choice) * choice.resident,
                   .steps = count_tiles(builder, form.depth, schedule.depth_boxes, "steps")};
  const Expr tile = (choice.stream_k ? stream_steps : split_steps)(builder, block, id, tiles, work);

  Expr place = udiv(tile, size);
  if (!batch.empty()) {
    place_group(builder.frame, batch, ones, origins_of(builder, block, batch, ones, batches, udiv(place, per_batch)),
                0);
    place = umod(place, per_batch);
  }
  const auto [row, column] = tile_at(name("place", place), rows, columns, schedule.band, schedule.groups, name);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Group& group = form.sides.at(side_of(choice, axis));
    const Boxes& boxes = schedule.side_boxes.at(side_of(choice, axis));
    const int blocks = choice.cluster.at(axis);
    const int classes = choice.classes.at(axis);
    const Expr& cluster = axis == 0 ? row : column;
    const Expr within = udiv(cluster, classes) * blocks + umod(udiv(tile, axis == 0 ? 1 : choice.cluster[0]), blocks);
    const Expr which = group.size() == 1 ? within : name(axis == 0 ? "row" : "column", within);
    builder.axes.at(axis) = add_axis(builder, group[0].name, axis == 0 ? choice.m : choice.n);
    // A cluster's blocks share the other operand's terms, so they take one class.
    const std::vector<Expr> origins =
        classes == 1 ? origins_of(builder, block, without_pool(group), boxes, counts.at(axis), which)
                     : std::vector{name_value(builder, block, group[0].name + "0",
                                              which * (boxes[0] * classes) + umod(cluster, classes))};
    place_group(builder.frame, group, boxes, origins, builder.axes.at(axis) * classes, blocks * classes > 1);
  }
  return work;
}

}  // namespace warploom
