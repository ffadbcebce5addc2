#include <algorithm>

#include "analysis/graph/conditions.h"
#include "schedule/builder/builder.h"
#include "schedule/builder/tile_order.h"

namespace warploom {
namespace {

/// Axes that are numbered as one, innermost first.
struct GridSide {
  std::vector<std::size_t> axes;
  Group dims;
  Boxes boxes;
  Counts counts;
};

/// The axes of the grid that only the first product's rows' operand has, only its columns', and the rest. Blocks that
/// run together should differ along both of the first two, and so share operands in cache.
std::array<GridSide, 3> sides_of_grid(const LaunchPlan& plan) {
  const Tiling& tiling = plan.tiling;
  const TiledProduct& first = tiling.products[0];
  const Bits rows = axes_in(first.form.operands[0].factor, tiling);
  const Bits columns = axes_in(first.form.operands[1].factor, tiling);
  std::vector<std::size_t> axes = members_of(plan.nesting.grid);
  std::erase_if(axes, [&](std::size_t axis) { return is_rounds(tiling, axis); });
  std::ranges::reverse(axes);
  std::ranges::stable_partition(axes, [&](std::size_t axis) { return tiling.axes[axis].is_tiled; });
  std::array<GridSide, 3> sides;
  for (const std::size_t axis : axes) {
    const bool is_tiled = tiling.axes[axis].is_tiled;
    const bool is_rows =
        is_tiled ? axis == main_rows(tiling) : has(rows & ~columns, axis) && plan.choice.cluster[0] == 1;
    const bool is_columns = is_tiled || (has(columns & ~rows, axis) && plan.choice.cluster[1] == 1);
    GridSide& side = sides.at(!is_tiled && plan.choice.adds_in_order ? 2 : is_rows ? 0 : is_columns ? 1 : 2);
    side.axes.push_back(axis);
    std::ranges::copy(without_pool(tiling.axes[axis].dims), std::back_inserter(side.dims));
    std::ranges::copy(plan.boxes[axis], std::back_inserter(side.boxes));
  }
  return sides;
}

void place_side(PlanBuilder& builder, Block& block, const GridSide& side, const Expr& id, bool may_overrun) {
  const std::vector<Expr> origins = origins_of(builder, block, side.dims, side.boxes, side.counts, id);
  auto next = origins.begin();
  for (const std::size_t axis : side.axes) {
    const auto count = std::ssize(without_pool(builder.plan->tiling.axes[axis].dims));
    place_axis(builder, axis, {next, next + count}, may_overrun);
    next += count;
  }
}

/// Places the rows (0) or the columns (1) of the block that is number `member` in cluster `position` along them.
void place_in_cluster(PlanBuilder& builder, Block& block, const GridSide& side, std::size_t along, const Expr& position,
                      const Expr& member) {
  const int blocks = builder.plan->choice.cluster.at(along);
  const int spacing = builder.plan->choice.spacing.at(along);
  Expr which = udiv(position, spacing) * blocks + umod(member, blocks);
  if (side.dims.size() > 1) which = name_value(builder, block, along == 0 ? "row" : "column", which);
  if (spacing == 1) return place_side(builder, block, side, which, blocks > 1);
  // A cluster's blocks share the other operand's terms, so they take one class of rows.
  const Expr origin = which * (side.boxes[0] * spacing) + umod(position, spacing);
  place_axis(builder, side.axes[0], {name_value(builder, block, side.dims[0].name + "0", origin)}, true, spacing);
}

/// Whether a mask leaves later rows more terms, as a causal one does.
bool grows_along_rows(const LaunchPlan& plan) {
  const std::string& row = plan.tiling.axes[main_rows(plan.tiling)].dims[0].name;
  bool grows = false;
  visit(plan.nesting.steps, [&](const PlanStep& step) {
    for (const Expr& condition : step.support ? conjuncts(step.support) : std::vector<Expr>()) {
      for (const Linear::Term& term : margin_in(condition).value_or(Linear()).terms)
        grows = grows || (term.coefficient > 0 && mentions(term.factor, row));
    }
  });
  return grows;
}

/// Every other round of the blocks runs backwards, which evens out items that get shorter. The last runs forwards.
Expr back_and_forth(const Expr& id, const Expr& count, int blocks) {
  const Expr turns = equal(umod(udiv(count - 1, blocks) + udiv(id, blocks), 2), 1);
  return select(turns, udiv(id, blocks) * blocks + (blocks - 1 - umod(id, blocks)), id);
}

/// Where item `id` lies among batches of `rows` tiles, each batch's longest first, so that all blocks end together.
/// A block takes a long tile and then a short one of the same batch, whose operands are therefore in cache. That leaves
/// no room to even out the end, so the last few batches go by length alone.
Expr balanced_place(const Expr& id, const Expr& count, const Expr& rows, int blocks,
                    const std::function<Expr(const char*, const Expr&)>& name) {
  const int both_rounds = 2 * blocks;
  const Expr paired = name("paired", maximum(udiv(count, both_rounds) - 1, 0) * both_rounds);
  const Expr paired_batches = name("paired_batches", udiv(paired, rows));
  const Expr last = name("last_batches", maximum(udiv(count, rows) - paired_batches, 1));
  const Expr slot =
      name("slot", udiv(id, both_rounds) * both_rounds + umod(id, blocks) * 2 + umod(udiv(id, blocks), 2));
  // Every other batch runs backwards, so that where they have middle tiles, two of those make a pair.
  const Expr batch = name("batch", udiv(slot, rows));
  const Expr turn =
      name("turn", select(equal(umod(batch, 2), 0), umod(slot, rows), maximum(rows - 1 - umod(slot, rows), 0)));
  const Expr in_pair = batch * rows + select(equal(umod(turn, 2), 0), udiv(turn, 2), rows - 1 - udiv(turn, 2));
  // The slots that no whole batch fills take the shortest tiles.
  const Expr rank = select(less(id, paired), count - 1 - slot, back_and_forth(id, count, blocks) - paired);
  const Expr by_length = name("rank", maximum(rank, 0));
  const Expr sorted = (paired_batches + umod(by_length, last)) * rows + udiv(by_length, last);
  const Expr place = select(both(less(id, paired), less(slot, paired_batches * rows)), in_pair, sorted);
  return name("place", minimum(maximum(place, 0), maximum(count - 1, 0)));
}

}  // namespace

/// Items are numbered with a cluster's blocks innermost, then a batch's tiles, the batches, and the parts of a split.
GridItem find_item(PlanBuilder& builder, Block& block, const Expr& id) {
  const LaunchPlan& plan = *builder.plan;
  const PlanChoice& choice = plan.choice;
  const int cluster = cluster_size(choice);
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  std::array<GridSide, 3> sides = sides_of_grid(plan);
  for (const std::size_t at : {2, 0, 1}) {
    GridSide& side = sides.at(at);
    side.counts = count_tiles(builder, plan.tiling.flow.rounds ? with_room_for_rounds(builder, side.dims) : side.dims,
                              side.boxes, at == 2 ? "batches" : "tiles");
  }
  const auto clusters_along = [&](std::size_t at, const char* stem) {
    const int tiles = choice.cluster.at(at) * choice.spacing.at(at);
    const Expr& all = sides.at(at).counts.all;
    return tiles == 1 ? all : host_count(builder, stem, ceil_div(cast(Type::i64, all), tiles) * choice.spacing.at(at));
  };
  const Expr rows = clusters_along(0, "cluster_rows");
  const Expr columns = clusters_along(1, "cluster_columns");
  const Expr per_batch = host_count(builder, "batch_tiles", cast(Type::i64, rows) * columns);
  const Expr tiles = host_count(builder, "tiles", cast(Type::i64, per_batch) * sides[2].counts.all * cluster);
  const int blocks = blocks_in_wave(*builder.facts.target, choice);

  GridItem item;
  Expr place = id;
  if (choice.stream_k) {
    place = stream_steps(builder, block, id, tiles, item);
  } else {
    item.count = host_count(builder, "work", cast(Type::i64, tiles) * choice.split);
    builder.facts.ranges[id->name] = {0, range_of(item.count, builder.facts.ranges).high};
  }
  builder.launch.grid[0] =
      plan.options.persistent && !shared_value(plan.tiling) ? minimum(item.count, blocks) : item.count;
  Bits masked = 0;
  visit(plan.nesting.steps, [&](const PlanStep& step) { masked |= axes_in(masks_of(step), plan.tiling); });
  const bool is_uneven = plan.options.persistent && cluster == 1 && !choice.stream_k &&
                         (masked & plan.nesting.grid & tiled_axes(plan.tiling)) != 0;
  if (choice.adds_in_order) {
    place = take_turns(builder, block, id, rows, cast(Type::i32, udiv(tiles, rows)), item);
  } else if (is_uneven && choice.split == 1 && sides[0].axes.size() == 1 && sides[1].axes.empty()) {
    place = balanced_place(id, item.count, rows, blocks, name);
  } else if (is_uneven) {
    place = name("place", back_and_forth(id, item.count, blocks));
  }
  const Expr tile = split_steps(builder, block, place, tiles, item);

  place = udiv(tile, cluster);
  place_side(builder, block, sides[2], udiv(place, per_batch), false);
  if (!sides[2].dims.empty()) place = umod(place, per_batch);
  auto [row, column] = tile_at(name("place", place), rows, columns, plan.options.band, plan.options.groups, name);
  if (grows_along_rows(plan) && !choice.adds_in_order) row = maximum(rows - 1 - row, 0);
  place_in_cluster(builder, block, sides[0], 0, row, tile);
  place_in_cluster(builder, block, sides[1], 1, column, udiv(tile, choice.cluster[0]));
  if (plan.tiling.flow.rounds) place_among_rounds(builder, block);
  return item;
}

}  // namespace warploom
