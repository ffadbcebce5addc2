#include "schedule/tile/builder.h"
#include "schedule/tile/tile_order.h"

namespace warploom {
namespace {

/// Runs over this block's share of the depth: stages each operand's tile, and multiplies.
Block main_loop(TileBuilder& builder, const std::vector<View>& sources, const Expr& part) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  const TileChoice& choice = schedule.choice;
  const Counts steps = count_tiles(builder, form.depth, schedule.depth_boxes, "steps");
  const Expr axis = add_axis(builder, form.depth[0].name, choice.k);
  const auto boundary = [&](const Expr& share) {
    return choice.split_k == 1 ? share * steps.all
                               : cast(Type::i32, udiv(cast(Type::i64, steps.all) * share, choice.split_k));
  };

  Block block = {{Note{"The main loop."}}};
  For loop = {variable(builder.names->fresh("step"), Type::i32),
              name_value(builder, block, "first_step", boundary(part)),
              name_value(builder, block, "end_step", boundary(part + 1)), 1};
  builder.facts.ranges[loop.index->name] = range_of(loop, builder.facts.ranges);
  Frame frame = builder.frame;
  place_group(frame, form.depth, schedule.depth_boxes,
              origins_of(builder, loop.body, form.depth, schedule.depth_boxes, steps, loop.index), axis);
  std::vector<Expr> staged;
  for (std::size_t at = 0; at < sources.size(); ++at) {
    const Operand& operand = form.operands[at];
    const std::size_t along = side_of(choice, operand.side);
    staged.push_back(
        declare_tile(builder, block, operand.name + "_tile", form.type, Space::shared, {builder.axes.at(along), axis}));
    const Buffer& array = builder.facts.buffers.at(sources[at].element->name);
    loop.body.push_back({Copy{.target = {staged.back()},
                              .source = operand_view(sources[at], array, form, frame, builder.facts.ranges),
                              .engine = schedule.fetches[at].engine,
                              .depth = choice.stages,
                              .ahead = true,
                              .multicast = along == 1 ? choice.cluster : 1}});
  }
  Products products = build_products(builder, staged, axis);
  append(loop.body, std::move(products.step));
  append(block, std::move(products.before));
  block.push_back({std::move(loop)});
  append(block, std::move(products.after));
  return block;
}

/// Which tile, and which share of its depth, a block works on.
struct Work {
  Expr count;
  Expr tiles;
  Expr tile;
  Expr part;
};

/// Numbers the work with the blocks of a cluster innermost, then the tiles of a batch in their order, the batches, and
/// the shares of the depth. Fills in the builder's frame.
Work find_work(TileBuilder& builder, Block& block, const Expr& id) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  const TileChoice& choice = schedule.choice;
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  const Boxes ones(form.batch.size(), 1);
  const Counts batches = count_tiles(builder, form.batch, ones, "batches");
  std::array<Counts, 2> counts;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::size_t side = side_of(choice, axis);
    counts.at(axis) = count_tiles(builder, form.sides.at(side), schedule.side_boxes.at(side), "tiles");
  }
  const Expr rows = choice.cluster == 1
                        ? counts[0].all
                        : host_count(builder, "cluster_rows", ceil_div(cast(Type::i64, counts[0].all), choice.cluster));
  const Expr per_batch = host_count(builder, "batch_tiles", cast(Type::i64, rows) * counts[1].all);
  Work work = {.tiles = host_count(builder, "tiles", cast(Type::i64, per_batch) * batches.all * choice.cluster),
               .tile = id,
               .part = 0};
  work.count = host_count(builder, "work", cast(Type::i64, work.tiles) * choice.split_k);
  builder.facts.ranges[id->name] = {0, range_of(work.count, builder.facts.ranges).high};
  if (choice.split_k > 1) {
    work.tile = name("tile", umod(id, work.tiles));
    work.part = name("part", udiv(id, work.tiles));
  }

  Expr place = udiv(work.tile, choice.cluster);
  if (!form.batch.empty()) {
    place_group(builder.frame, form.batch, ones,
                origins_of(builder, block, form.batch, ones, batches, udiv(place, per_batch)), 0);
    place = umod(place, per_batch);
  }
  const auto [row, column] = tile_at(name("place", place), rows, counts[1].all, schedule.band, schedule.groups, name);
  const std::array<Expr, 2> ids = {row * choice.cluster + umod(work.tile, choice.cluster), column};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Group& group = form.sides.at(side_of(choice, axis));
    const Boxes& boxes = schedule.side_boxes.at(side_of(choice, axis));
    const Expr which = group.size() == 1 ? ids.at(axis) : name(axis == 0 ? "row" : "column", ids.at(axis));
    builder.axes.at(axis) = add_axis(builder, group[0].name, axis == 0 ? choice.m : choice.n);
    place_group(builder.frame, group, boxes, origins_of(builder, block, group, boxes, counts.at(axis), which),
                builder.axes.at(axis), axis == 0 && choice.cluster > 1);
  }
  return work;
}

}  // namespace

Block apply_tiles(const TileSchedule& schedule, const Facts& facts, const std::string& name, Names& names) {
  const TileForm& form = schedule.form;
  const TileChoice& choice = schedule.choice;
  const Target& target = *facts.target;
  TileBuilder builder = {{.facts = facts, .names = &names}, &schedule};
  builder.launch = {.name = name,
                    .block = {choice.teams * choice.warps[0] * choice.warps[1] * target.lanes, 1, 1},
                    .cluster = choice.cluster,
                    .resident = choice.resident,
                    .dependent = schedule.dependent,
                    .teams = choice.teams};
  std::vector<View> sources;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Fetch& fetch = schedule.fetches[at];
    sources.push_back(fetch.packed ? repack(builder, form, form.operands[at], fetch, schedule.values) : form.operands[at].source);
  }

  const Expr id = variable(names.fresh("item"), Type::i32);
  Block body;
  const Work work = find_work(builder, body, id);
  for (const FormProduct& product : form.products) {
    builder.accumulators.push_back(
        declare_tile(builder, body, "acc", product.sum->type, Space::registers, {builder.axes[0], builder.axes[1]}));
    body.push_back({Map{{builder.accumulators.back()}, constant(product.sum->type, 0)}});
  }
  Epilogue epilogue = build_epilogue(builder, work.tile, work.tiles, work.part);
  append(body, std::move(epilogue.before));
  append(body, main_loop(builder, sources, work.part));
  append(body, std::move(epilogue.after));

  const int at_once = target.multiprocessors * choice.resident / choice.cluster * choice.cluster;
  builder.launch.grid[0] = schedule.persistent ? minimum(work.count, at_once) : work.count;
  builder.launch.body = {{For{id, 0, work.count, 1, std::move(body), LoopKind::map, Level::grid_x}}};
  builder.host.push_back({std::move(builder.launch)});
  return std::move(builder.host);
}

}  // namespace warploom
