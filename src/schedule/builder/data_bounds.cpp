#include <algorithm>

#include "common/facts.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// What a table has for each tile along `axis`: the least of one integer, and the greatest of another.
struct TableEntry {
  std::size_t axis = 0;
  Bits dims = 0;  ///< That it varies along besides.
  Expr trips;     ///< Of the reduction that finds them.
  /// Those two, given the tile's number and the trip's. They may mention `dims`.
  std::function<std::pair<Expr, Expr>(const Expr& tile, const Expr& trip)> terms;
};

/// The table's element, which has `dims` as its subscripts, then the tile's number and 0 or 1.
Expr entry_at(const Expr& table, const Expr& tile, int which) {
  std::vector<Expr> subscripts = table->args;
  subscripts.end()[-2] = tile;
  subscripts.back() = constant(tile->type, which);
  return with_args(table, std::move(subscripts));
}

/// Adds a launch that fills a table, and returns an element of it.
Expr tabulate(PlanBuilder& builder, const char* job, const TableEntry& entry) {
  const LaunchPlan& plan = *builder.plan;
  const Flow& flow = plan.tiling.flow;
  Group loops;
  Substitution point;
  std::vector<Expr> read;
  for (const std::size_t at : members_of(entry.dims)) {
    loops.push_back({builder.names->fresh(flow.dims[at].name), flow.dims[at].extent});
    point[flow.dims[at].name] = variable(loops.back().name);
    read.push_back(variable(flow.dims[at].name));
  }
  loops.push_back({builder.names->fresh("bounded_tile"),
                   ceil_div(plan.tiling.axes[entry.axis].dims[0].extent, plan.choice.tiles[entry.axis])});
  std::vector<Expr> shape;
  std::vector<Expr> written;
  for (const FormIndex& loop : loops) {
    shape.push_back(loop.extent);
    written.push_back(variable(loop.name));
  }
  shape.emplace_back(2);
  written.push_back(written.back());
  const Buffer& table = declare_workspace(builder, job, Type::i64, shape);
  builder.host.push_back(check_small(table));

  const FormIndex trip = {builder.names->fresh("place"), entry.trips};
  const auto [low, high] = entry.terms(written.back(), variable(trip.name));
  Block body;
  Block updates;
  Block stores;
  for (const auto& [op, term] : {std::pair(Op::min, low), std::pair(Op::max, high)}) {
    const Expr total = load(builder.names->fresh(op == Op::min ? "least" : "greatest"), Type::i64);
    append(body, {{Decl{{.name = total->name, .type = total->type, .space = Space::registers}}},
                  {Store{total, identity_of(op, total->type)}}});
    updates.push_back({Store{total, substitute(term, point), op}});
    stores.push_back(
        {Store{entry_at(load(table.name, table.type, written), written.back(), op == Op::min ? 0 : 1), total}});
  }
  append(body, loops_over({trip}, std::move(updates), LoopKind::reduction));
  append(body, std::move(stores));
  append(builder.host, launch_nest(builder, job, loops_over(loops, std::move(body)), builder.facts, plan.values));
  read.insert(read.end(), 2, constant(Type::i64, 0));
  return load(table.name, table.type, std::move(read));
}

Bits untiled_dims_in(const Expr& expr, const Tiling& tiling) {
  Bits dims = dims_in(expr, tiling.flow);
  for (const std::size_t axis : members_of(tiled_axes(tiling))) dims &= ~tiling.axes[axis].dim_set;
  return dims;
}

/// The table of the least and the greatest value of the data in each tile.
const Expr& extremes_table(PlanBuilder& builder, const Expr& data) {
  const std::string key = key_among_extremes(data);
  if (builder.tables.contains(key)) return builder.tables.at(key);
  const Tiling& tiling = builder.plan->tiling;
  const std::size_t axis = axis_of_data(data, tiling);
  const FormIndex& dim = tiling.axes[axis].dims[0];
  const int size = builder.plan->choice.tiles[axis];
  const auto terms = [&](const Expr& tile, const Expr& trip) {
    const Expr value = within_horizon(substitute(data, {{dim.name, minimum(tile * size + trip, dim.extent - 1)}}));
    return std::pair(value, value);
  };
  return builder.tables[key] =
             tabulate(builder, "bounds", {axis, untiled_dims_in(data, tiling), constant(Type::i64, size), terms});
}

/// Reads the entry for the tile at hand into lets.
std::pair<Expr, Expr> read_entry(PlanBuilder& builder, Block& block, const Expr& table, std::size_t axis) {
  const Expr origin = builder.frame.places.at(builder.plan->tiling.axes[axis].dims[0].name).origin;
  const auto read = [&](const char* stem, int which) {
    const Expr element = in_frame(table, builder.frame, builder.facts.ranges);
    return name_value(builder, block, stem, entry_at(element, udiv(origin, builder.plan->choice.tiles[axis]), which));
  };
  const Expr least = read("least", 0);
  return {least, read("greatest", 1)};
}

bool are_placed(const PlanBuilder& builder, Bits dims) {
  return std::ranges::all_of(members_of(dims), [&](std::size_t dim) {
    return builder.frame.places.contains(builder.plan->tiling.flow.dims[dim].name);
  });
}

}  // namespace

void hold_data_bounds(PlanBuilder& builder, Block& block, const Expr& condition) {
  const Tiling& tiling = builder.plan->tiling;
  for (const Expr& data : tile_data_in(condition, tiling)) {
    const std::string key = key_among_extremes(data);
    if (!builder.data_bounds.contains(key) && are_placed(builder, dims_in(data, tiling.flow)))
      builder.data_bounds[key] = read_entry(builder, block, extremes_table(builder, data), axis_of_data(data, tiling));
  }
}

std::optional<std::pair<Expr, Expr>> live_range(PlanBuilder& builder, Block& block, const PlanStep& loop) {
  const Tiling& tiling = builder.plan->tiling;
  const std::size_t rows = main_rows(tiling);
  const FormIndex& row = tiling.axes[rows].dims[0];
  const FormIndex& along = tiling.axes[loop.item].dims[0];
  std::vector<Expr> parts = conjuncts(loop.support);
  std::erase_if(parts, [&](const Expr& part) {
    return (axes_in(part, tiling) & tiled_axes(tiling) & ~(bit(rows) | bit(loop.item))) != 0 ||
           !are_placed(builder, untiled_dims_in(part, tiling));
  });
  const Expr support = all_of(parts);
  const std::vector<Expr> data = tile_data_in(support, tiling);
  const auto is_along_loop = [&](const Expr& term) { return axis_of_data(term, tiling) == loop.item; };
  if (std::ranges::none_of(data, is_along_loop) || tiling.axes[rows].dims.size() > 1 ||
      !builder.frame.places.contains(row.name))
    return std::nullopt;
  for (const Expr& term : data) {
    if (!is_along_loop(term)) extremes_table(builder, term);
  }
  const int size = builder.plan->choice.tiles[rows];
  const auto terms = [&](const Expr& tile, const Expr& trip) {
    Extremes box = {{row.name, {tile * size, tile * size + (size - 1)}}, {along.name, {trip, trip}}};
    for (const std::size_t dim : members_of(untiled_dims_in(support, tiling))) {
      const Expr own = variable(tiling.flow.dims[dim].name);
      box[own->name] = {own, own};
    }
    for (const Expr& term : data) {
      if (is_along_loop(term)) continue;
      const Expr& table = extremes_table(builder, term);
      box[key_among_extremes(term)] = {entry_at(table, tile, 0), entry_at(table, tile, 1)};
    }
    const Expr is_live = may_hold_somewhere(support, box, tiling, tiling.flow.ranges);
    return std::pair(select(is_live, trip, along.extent), select(is_live, trip + 1, 0));
  };
  return read_entry(builder, block,
                    tabulate(builder, "steps", {rows, untiled_dims_in(support, tiling), along.extent, terms}), rows);
}

}  // namespace warploom
