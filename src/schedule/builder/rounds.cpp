// Rounds are ranges of rows that are data. If each range starts after the one before has ended, it gets tiles of its
// own, so all tiles take equally long. Otherwise rounds must run in order: the tiles then cover the rows once, and each
// tries every round.

#include <algorithm>

#include "ir/exits.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/factors.h"

namespace warploom {
namespace {

const Rounds& rounds_of(const PlanBuilder& builder) { return builder.plan->tiling.flow.rounds.value(); }

std::size_t axis_of_rows(const PlanBuilder& builder) {
  return members_of(axes_in(variable(rounds_of(builder).range.index), builder.plan->tiling)).at(0);
}

/// The dimension that the ranges lie along, and a tile's extent along it.
std::pair<const FormIndex&, std::int64_t> rows_of(const PlanBuilder& builder) {
  const std::size_t axis = axis_of_rows(builder);
  const Group& dims = builder.plan->tiling.axes[axis].dims;
  const auto row = std::ranges::find(dims, rounds_of(builder).range.index, &FormIndex::name);
  return {*row, builder.plan->boxes[axis][row - dims.begin()]};
}

/// Tiles must start at multiples of their size where their rows are neighbours in memory, or share a page or a bound.
bool may_start_at_any_row(const PlanBuilder& builder) {
  const LaunchPlan& plan = *builder.plan;
  const std::size_t axis = axis_of_rows(builder);
  bool may = plan.tiling.axes[axis].dims.size() == 1;
  for (std::size_t at = 0; at < plan.tiling.products.size(); ++at) {
    const TiledProduct& product = plan.tiling.products[at];
    may = may && !has_scale(product.form);
    for (std::size_t side = 0; side < 2; ++side) {
      if (product.on_chip.at(side) || axis_of_side(plan.tiling, product, side) != axis) continue;
      const Fetch& fetch = plan.choice.products[at].fetches.at(side);
      const Operand& operand = product.form.operands[side];
      may = may && fetch.depth_inner && operand.side_packing == 1 &&
            period_along(operand.factor, rounds_of(builder).range.index) == 1;
    }
  }
  visit(plan.nesting.steps, [&](const PlanStep& step) {
    may = may && !step.listed && (!step.support || tile_data_in(step.support, plan.tiling).empty());
  });
  return may && std::ranges::count(plan.choice.inputs, axis, &StagedInput::columns) == 0;
}

/// One round's rows, and the tiles that it would have to itself.
struct RoundRows {
  Expr begin;
  Expr end;
  Expr origin;  ///< Of the first tile.
  Expr tiles;
};

RoundRows read_round(PlanBuilder& builder, Block& block, const Expr& round) {
  const auto& [dim, range] = rounds_of(builder);
  const auto [row, box] = rows_of(builder);
  const Substitution at = {{builder.plan->tiling.flow.dims[dim].name, round}};
  const auto bound = [&, extent = row.extent](const char* stem, const Expr& value) {
    return name_value(builder, block, stem, cast(Type::i32, minimum(maximum(substitute(value, at), 0), extent)));
  };
  RoundRows rows = {bound("range_begin", range.begin), bound("range_end", range.end)};
  rows.origin = may_start_at_any_row(builder) ? rows.begin : udiv(rows.begin, box) * box;
  rows.tiles = name_value(builder, block, "range_tiles",
                          select(less(rows.begin, rows.end), ceil_div(maximum(rows.end - rows.origin, 0), box), 0));
  return rows;
}

Expr declare_scalar(PlanBuilder& builder, Block& block, const char* stem, const Expr& value) {
  Expr scalar = declare_tile(builder, block, stem, value->type, Space::registers, {});
  block.push_back({Store{scalar, value}});
  return scalar;
}

For loop_over_rounds(PlanBuilder& builder, const Expr& begin, const Expr& end) {
  For loop = {variable(builder.names->fresh("round"), Type::i32), begin, end, 1};
  builder.facts.ranges[loop.index->name] = range_of(loop, builder.facts.ranges);
  return loop;
}

/// Moves the cursor to the round that has this tile. A block's tiles lie near each other, so that takes few steps.
void seek_tile(PlanBuilder& builder, Block& block, const Expr& tile) {
  const RoundCursor& cursor = builder.cursor;
  const Expr seeks = declare_scalar(builder, block, "seeks", both(cursor.are_apart, less(tile, cursor.tiles)));
  Block step;
  const Expr is_behind = name_value(builder, step, "is_behind", less(tile, cursor.tiles_before));
  const Expr round = name_value(builder, step, "tried",
                                minimum(maximum(cursor.round - cast(Type::i32, is_behind), 0), cursor.rounds - 1));
  const Expr tiles = read_round(builder, step, round).tiles;
  const Block back = {{Store{cursor.round, round}}, {Store{cursor.tiles_before, cursor.tiles_before - tiles}}};
  const Block on = {{Store{cursor.round, round + 1}}, {Store{cursor.tiles_before, cursor.tiles_before + tiles}}};
  step.push_back(
      {If{is_behind, back, {{If{less(tile - cursor.tiles_before, tiles), {{Store{seeks, boolean(false)}}}, on}}}}});
  block.push_back({For{variable(builder.names->fresh("move")),
                       constant(Type::i64, 0),
                       minimum(cast(Type::i64, cursor.rounds), endless({})),
                       constant(Type::i64, 1),
                       {{If{seeks, std::move(step)}}}}});
}

}  // namespace

void survey_rounds(PlanBuilder& builder, Block& block) {
  RoundCursor& cursor = builder.cursor;
  cursor.rounds = host_count(builder, "rounds", builder.plan->tiling.flow.dims[rounds_of(builder).dim].extent);
  check_count(builder, rows_of(builder).first.extent);
  block.push_back({Note{"Ranges that follow each other get tiles of their own."}});
  const Expr are_apart = declare_scalar(builder, block, "in_order", boolean(true));
  const Expr reach = declare_scalar(builder, block, "reach", 0);
  const Expr tiles = declare_scalar(builder, block, "tile_count", 0);
  For loop = loop_over_rounds(builder, 0, cursor.rounds);
  const RoundRows rows = read_round(builder, loop.body, loop.index);
  const Expr is_empty = less_equal(rows.end, rows.begin);
  append(loop.body, {{Store{are_apart, select(is_empty, are_apart, both(are_apart, less_equal(reach, rows.begin)))}},
                     {Store{reach, select(is_empty, reach, rows.end)}},
                     {Store{tiles, select(are_apart, tiles + rows.tiles, 0)}}});
  block.push_back({std::move(loop)});
  std::tie(cursor.are_apart, cursor.tiles) = std::pair(are_apart, tiles);
  cursor.round = declare_scalar(builder, block, "cursor", 0);
  cursor.tiles_before = declare_scalar(builder, block, "tiles_before", 0);
}

Group with_room_for_rounds(const PlanBuilder& builder, Group dims) {
  const auto [row, box] = rows_of(builder);
  const Expr most = minimum(ceil_div(row.extent, box) + cast(Type::i64, builder.cursor.rounds) - 1, row.extent);
  for (FormIndex& dim : dims) dim.extent = dim.name == row.name ? most * box : dim.extent;
  return dims;
}

void place_among_rounds(PlanBuilder& builder, Block& block) {
  RoundCursor& cursor = builder.cursor;
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  const auto [row, box] = rows_of(builder);
  const Expr tile = name("row_tile", udiv(builder.frame.places.at(row.name).origin, box));
  seek_tile(builder, block, tile);
  const Expr round = name("own_round", minimum(maximum(cursor.round, 0), cursor.rounds - 1));
  const Expr extent = cast(Type::i32, row.extent);
  const Expr exists = less(tile, select(cursor.are_apart, cursor.tiles, ceil_div(extent, box)));
  cursor.first = name("first_round", select(cursor.are_apart, round, 0));
  cursor.end = name("end_round", select(exists, select(cursor.are_apart, round + 1, cursor.rounds), 0));

  const Expr first = select(cursor.are_apart, read_round(builder, block, round).origin, 0);
  const Expr wanted = minimum(maximum(first + (tile - cursor.tiles_before) * box, 0), extent - 1);
  const bool is_anywhere = may_start_at_any_row(builder);
  const std::size_t axis = axis_of_rows(builder);
  std::vector<Expr> origins;
  for (const FormIndex& dim : builder.plan->tiling.axes[axis].dims) {
    origins.push_back(dim.name != row.name ? builder.frame.places.at(dim.name).origin
                                           : name("origin", is_anywhere ? wanted : udiv(wanted, box) * box));
  }
  place_axis(builder, axis, origins, is_anywhere);
}

Block in_rounds(PlanBuilder& builder, const std::function<Block()>& work) {
  const auto& [dim, range] = rounds_of(builder);
  const TilePlace place = builder.frame.places.at(range.index);
  For loop = loop_over_rounds(builder, builder.cursor.first, builder.cursor.end);
  place_axis(builder, members_of(axes_of(builder.plan->tiling, bit(dim)))[0], {loop.index});
  const auto bound = [&](const char* stem, const Expr& value) {
    const Expr inside =
        minimum(maximum(substitute(value, builder.frame.indices), place.origin), place.origin + place.box);
    return name_value(builder, loop.body, stem, cast(Type::i32, inside));
  };
  const Expr begin = bound("first_row", range.begin);
  const Expr end = bound("end_row", range.end);
  const Expr& row = builder.frame.indices.at(range.index);
  builder.in_round = both(less_equal(begin, row), less(row, end));
  loop.body.push_back({If{less(begin, end), work()}});
  return {{std::move(loop)}};
}

}  // namespace warploom
