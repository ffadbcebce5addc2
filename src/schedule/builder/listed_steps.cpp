// Two launches ahead of a plan turn a stored mask into the list of steps that each tile must take.
//
//   first:  live[tile, step] = whether the mask holds anywhere in that step of that tile
//   second: before[tile, step] = how many earlier steps are live; list[tile, before[tile, step]] = step, if it is live

#include <algorithm>
#include <numeric>

#include "common/facts.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// The tiles that have a list each, and the points of the mask that stand for all of a tile's.
struct Listing {
  Group tiles;
  std::vector<Expr> own_tile;  ///< The one at hand.
  Group samples;
  Substitution point;
};

/// Adds the samples along a dimension, for tiles of `box` of which this is number `tile`.
void add_samples(PlanBuilder& builder, const Expr& mask, const FormIndex& dim, std::int64_t box, const Expr& tile,
                 Listing& listing) {
  const std::int64_t stride = std::gcd(block_along(mask, dim.name), box);
  Expr place = tile * box;
  if (stride < box) {
    listing.samples.push_back({builder.names->fresh("sample"), constant(Type::i64, box / stride)});
    place = place + variable(listing.samples.back().name) * stride;
  }
  listing.point[dim.name] = minimum(place, dim.extent - 1);
}

/// Empty unless the tile starts at a multiple of its size along each of the mask's other dimensions.
std::optional<Listing> listing_for(PlanBuilder& builder, const PlanStep& step, const Expr& number) {
  const Tiling& tiling = builder.plan->tiling;
  const FormIndex& along = tiling.axes[step.item].dims[0];
  Listing listing;
  add_samples(builder, step.listed, along, builder.plan->choice.tiles[step.item], number, listing);
  for (const std::size_t at : members_of(dims_in(step.listed, tiling.flow))) {
    const FormIndex& dim = tiling.flow.dims[at];
    if (dim.name == along.name) continue;
    const auto place = builder.frame.places.find(dim.name);
    if (place == builder.frame.places.end()) return std::nullopt;
    const std::int64_t box = place->second.box;
    if (range_of(place->second.origin, builder.facts.ranges).multiple % box != 0) return std::nullopt;
    const FormIndex tile = {builder.names->fresh(dim.name + "_tile"), ceil_div(dim.extent, box)};
    listing.tiles.push_back(tile);
    listing.own_tile.push_back(minimum(udiv(place->second.origin, box), cast(Type::i32, tile.extent) - 1));
    add_samples(builder, step.listed, dim, box, variable(tile.name), listing);
  }
  return listing;
}

Expr entry_of(const Buffer& table, std::vector<Expr> tile, const Expr& place) {
  tile.push_back(place);
  return load(table.name, table.type, std::move(tile));
}

Block scalar_zero(const Expr& scalar) {
  return {{Decl{{.name = scalar->name, .type = scalar->type, .space = Space::registers}}},
          {Store{scalar, constant(scalar->type, 0)}}};
}

}  // namespace

Expr take_listed_steps(PlanBuilder& builder, Block& block, const PlanStep& step, const Expr& steps, For& loop) {
  const LaunchPlan& plan = *builder.plan;
  const FormIndex each = {builder.names->fresh("listed_step"),
                          ceil_div(plan.tiling.axes[step.item].dims[0].extent, plan.choice.tiles[step.item])};
  const Expr number = variable(each.name);
  const std::optional<Listing> listing = listing_for(builder, step, number);
  if (!listing) return loop.index;
  std::vector<Expr> shape;
  std::vector<Expr> tile;
  for (const FormIndex& index : listing->tiles) {
    shape.push_back(index.extent);
    tile.push_back(variable(index.name));
  }
  shape.push_back(each.extent + 1);
  const auto declare_table = [&](const char* stem) {
    const Buffer table = declare_workspace(builder, stem, Type::i32, shape);
    builder.host.push_back(check_small(table));
    return table;
  };
  const Buffer live = declare_table("live");
  const Buffer before = declare_table("live_before");
  const Buffer list = declare_table("live_steps");
  const auto launch = [&](const char* job, const Group& loops, Block body) {
    const Block nest = loops_over(loops, std::move(body));
    append(builder.host, launch_nest(builder, job, nest, builder.facts, plan.values));
  };

  const Expr any = load(builder.names->fresh("any"), Type::i32);
  const Expr mask = rewrite(step.listed, [&](const Expr& node) {
    return node->op == Op::load ? padded_in(plan.tiling.flow, node, builder.facts) : node;
  });
  const Expr holds = cast(Type::i32, simplify(substitute(mask, listing->point), builder.facts.ranges));
  Block mark = scalar_zero(any);
  append(mark, loops_over(listing->samples, {{Store{any, holds, Op::max}}}, LoopKind::reduction));
  mark.push_back({Store{entry_of(live, tile, number), any}});
  Group all = listing->tiles;
  all.insert(all.begin(), each);
  launch("live", all, std::move(mark));

  // A dead step's entry is overwritten by the next one's.
  const Expr count = load(builder.names->fresh("count"), Type::i32);
  Block pack = scalar_zero(count);
  append(pack, loops_over({each},
                          {{Store{entry_of(before, tile, number), count}},
                           {Store{entry_of(list, tile, cast(Type::i64, count)), cast(Type::i32, number)}},
                           {Store{count, count + entry_of(live, tile, number)}}},
                          LoopKind::sequential));
  pack.push_back({Store{entry_of(before, tile, each.extent), count}});
  launch("list", listing->tiles, std::move(pack));

  const auto within = [](const Expr& value, const Expr& last) { return minimum(maximum(value, 0), last); };
  const auto rank_of = [&](const char* stem, const Expr& bound) {
    return name_value(builder, block, stem, within(entry_of(before, listing->own_tile, within(bound, steps)), steps));
  };
  loop.begin = rank_of("first_listed", loop.begin);
  loop.end = rank_of("end_listed", loop.end);
  return name_value(builder, loop.body, "listed", within(entry_of(list, listing->own_tile, loop.index), steps - 1));
}

}  // namespace warploom
