#include "common/facts.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// Adds a launch that fills a table with the least and the greatest value of `term` in each tile of rows. Returns the
/// least's element, with the flow's dimensions as its subscripts and the tile's number last but one.
Expr tabulate(PlanBuilder& builder, const Expr& term, const FormIndex& row, int tile) {
  const Flow& flow = builder.plan->tiling.flow;
  Group loops;
  Substitution point;
  std::vector<Expr> read;
  for (const std::size_t at : members_of(dims_in(term, flow))) {
    const FormIndex& dim = flow.dims[at];
    if (dim.name == row.name) continue;
    loops.push_back({builder.names->fresh(dim.name), dim.extent});
    point[dim.name] = variable(loops.back().name);
    read.push_back(variable(dim.name));
  }
  loops.push_back({builder.names->fresh("row_tile"), ceil_div(row.extent, tile)});
  const FormIndex within = {builder.names->fresh("tile_row"), constant(Type::i64, tile)};
  point[row.name] = minimum(variable(loops.back().name) * tile + variable(within.name), row.extent - 1);
  std::vector<Expr> shape;
  std::vector<Expr> written;
  for (const FormIndex& loop : loops) {
    shape.push_back(loop.extent);
    written.push_back(variable(loop.name));
  }
  shape.emplace_back(2);
  const Buffer& table = declare_workspace(builder, "row_bounds", Type::i64, shape);
  builder.host.push_back(check_small(table));

  const Expr value = variable(builder.names->fresh("row_bound"));
  Block body;
  Block updates = {{Let{value->name, within_horizon(substitute(term, point))}}};
  Block stores;
  for (const Op op : {Op::min, Op::max}) {
    const Expr total = load(builder.names->fresh(op == Op::min ? "least" : "greatest"), Type::i64);
    append(body, {{Decl{{.name = total->name, .type = total->type, .space = Space::registers}}},
                  {Store{total, identity_of(op, total->type)}}});
    updates.push_back({Store{total, value, op}});
    std::vector<Expr> subscripts = written;
    subscripts.push_back(constant(Type::i64, op == Op::min ? 0 : 1));
    stores.push_back({Store{load(table.name, table.type, subscripts), total}});
  }
  append(body, loops_over({within}, std::move(updates), LoopKind::reduction));
  append(body, std::move(stores));
  append(builder.host,
         launch_nest(builder, "bounds", loops_over(loops, std::move(body)), builder.facts, builder.plan->values));
  read.insert(read.end(), {constant(Type::i64, 0), constant(Type::i64, 0)});
  return load(table.name, table.type, std::move(read));
}

}  // namespace

void hold_row_bounds(PlanBuilder& builder, Block& block, const Expr& term) {
  const std::string key = key_among_extremes(term);
  if (builder.row_bounds.contains(key)) return;
  const std::size_t rows = main_rows(builder.plan->tiling);
  const FormIndex& row = builder.plan->tiling.axes[rows].dims[0];
  const int tile = builder.plan->choice.tiles[rows];
  if (!builder.tables.contains(key)) builder.tables[key] = tabulate(builder, term, row, tile);
  const auto read = [&](const char* stem, int which) {
    const Expr element = in_frame(builder.tables.at(key), builder.frame, builder.facts.ranges);
    std::vector<Expr> subscripts = element->args;
    subscripts.end()[-2] = udiv(builder.frame.places.at(row.name).origin, tile);
    subscripts.back() = constant(Type::i32, which);
    return name_value(builder, block, stem, with_args(element, std::move(subscripts)));
  };
  builder.row_bounds[key] = {read("least", 0), read("greatest", 1)};
}

}  // namespace warploom
