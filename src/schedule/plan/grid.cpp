#include <algorithm>

#include "analysis/graph/conditions.h"
#include "schedule/plan/builder.h"
#include "schedule/tile/tile_order.h"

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
  std::ranges::reverse(axes);
  std::ranges::stable_partition(axes, [&](std::size_t axis) { return tiling.axes[axis].is_tiled; });
  std::array<GridSide, 3> sides;
  for (const std::size_t axis : axes) {
    const bool is_tiled = tiling.axes[axis].is_tiled;
    const bool is_rows = is_tiled ? axis == main_rows(tiling) : has(rows & ~columns, axis) && plan.choice.cluster == 1;
    GridSide& side = sides.at(is_rows ? 0 : is_tiled || has(columns & ~rows, axis) ? 1 : 2);
    side.axes.push_back(axis);
    std::ranges::copy(tiling.axes[axis].dims, std::back_inserter(side.dims));
    std::ranges::copy(plan.boxes[axis], std::back_inserter(side.boxes));
  }
  return sides;
}

void place_side(PlanBuilder& builder, Block& block, const GridSide& side, const Expr& id, bool may_overrun) {
  const std::vector<Expr> origins = origins_of(builder, block, side.dims, side.boxes, side.counts, id);
  auto next = origins.begin();
  for (const std::size_t axis : side.axes) {
    const auto count = std::ssize(builder.plan->boxes[axis]);
    place_axis(builder, axis, {next, next + count}, may_overrun);
    next += count;
  }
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
  const Target& target = *builder.facts.target;
  const int cluster = plan.choice.cluster;
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  std::array<GridSide, 3> sides = sides_of_grid(plan);
  for (std::size_t at = 0; at < sides.size(); ++at)
    sides.at(at).counts = count_tiles(builder, sides.at(at).dims, sides.at(at).boxes, at == 2 ? "batches" : "tiles");
  const Expr rows = cluster == 1
                        ? sides[0].counts.all
                        : host_count(builder, "cluster_rows", ceil_div(cast(Type::i64, sides[0].counts.all), cluster));
  const Expr per_batch = host_count(builder, "batch_tiles", cast(Type::i64, rows) * sides[1].counts.all);
  GridItem item = {.tiles = host_count(builder, "tiles", cast(Type::i64, per_batch) * sides[2].counts.all * cluster)};
  item.count = host_count(builder, "work", cast(Type::i64, item.tiles) * plan.choice.split);
  builder.facts.ranges[id->name] = {0, range_of(item.count, builder.facts.ranges).high};
  const int blocks = std::max(target.multiprocessors / cluster, 1) * cluster;
  const bool is_persistent = has_producer(plan.choice) && !has_scattered_work(plan.tiling, plan.nesting);
  builder.launch.grid[0] = is_persistent ? minimum(item.count, blocks) : item.count;

  Bits masked = 0;
  visit(plan.nesting.steps, [&](const PlanStep& step) { masked |= axes_in(step.support, plan.tiling); });
  const bool is_uneven = is_persistent && cluster == 1 && (masked & plan.nesting.grid & tiled_axes(plan.tiling)) != 0;
  Expr place = id;
  if (is_uneven && plan.choice.split == 1 && sides[0].axes.size() == 1 && sides[1].axes.empty()) {
    place = balanced_place(id, item.count, rows, blocks, name);
  } else if (is_uneven) {
    place = name("place", back_and_forth(id, item.count, blocks));
  }
  item.tile = plan.choice.split == 1 ? place : name("tile", umod(place, item.tiles));
  item.part = plan.choice.split == 1 ? Expr(0) : name("part", udiv(place, item.tiles));
  place = udiv(item.tile, cluster);
  place_side(builder, block, sides[2], udiv(place, per_batch), false);
  if (!sides[2].dims.empty()) place = name("in_batch", umod(place, per_batch));
  auto [row, column] = tile_at(place, rows, sides[1].counts.all, std::max(1, target.band / cluster), target.dies, name);
  if (grows_along_rows(plan)) row = maximum(rows - 1 - row, 0);
  place_side(builder, block, sides[0], name("row", row * cluster + umod(item.tile, cluster)), cluster > 1);
  place_side(builder, block, sides[1], name("column", column), false);
  return item;
}

}  // namespace warploom
