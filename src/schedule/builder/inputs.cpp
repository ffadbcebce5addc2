#include <algorithm>

#include "common/facts.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// Adds a launch that copies the vector to rows that the bulk engine can address, and returns its element there.
Expr pack_vector(PlanBuilder& builder, const StagedInput& input) {
  const Tiling& tiling = builder.plan->tiling;
  Group dims = tiling.axes[input.columns].dims;
  for (const std::size_t at : members_of(dims_in(input.element, tiling.flow) & ~tiling.axes[input.columns].dim_set))
    dims.push_back(tiling.flow.dims[at]);
  const int line = static_cast<int>(bulk_alignment) / bytes_of(input.element->type);
  std::vector<Expr> shape;
  std::vector<Expr> subscripts;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    shape.push_back(dim + 1 == dims.rend() ? ceil_div(dim->extent, line) * line : dim->extent);
    subscripts.push_back(variable(dim->name));
  }
  const Buffer& packed = declare_workspace(builder, input.element->name + "_packed", input.element->type, shape);
  builder.host.push_back(check_small(packed));
  Expr element = load(packed.name, packed.type, subscripts);
  const Block nest = loops_over(dims, {{Store{element, padded_in(tiling.flow, input.element, builder.facts)}}});
  append(builder.host, launch_nest(builder, "pack_" + input.element->name, nest, builder.facts, builder.plan->values));
  return element;
}

}  // namespace

void pack_inputs(PlanBuilder& builder) {
  for (const StagedInput& input : builder.plan->choice.inputs)
    builder.inputs.push_back(input.is_packed ? pack_vector(builder, input) : input.element);
}

Expr stage_input(PlanBuilder& builder, const Expr& element, const TileSite& site) {
  const LaunchPlan& plan = *builder.plan;
  const auto input = std::ranges::find(plan.choice.inputs, element, &StagedInput::element);
  if (builder.open_loops.empty() || input == plan.choice.inputs.end() || input->rows != site.rows ||
      input->columns != site.columns)
    return {};
  auto& [loop_axis, before, tiles, fills] = builder.open_loops.back();
  if (const auto known = std::ranges::find(tiles, element, &Held::value_type::first); known != tiles.end())
    return known->second;
  const int columns = plan.choice.tiles[site.columns];
  const Expr& axis = builder.tile_axes[site.columns];
  const std::string stem = element->name + "_tile";
  Expr tile;
  if (site.rows == no_axis) {
    const Buffer vector = {.name = builder.names->fresh(stem),
                           .type = element->type,
                           .shape = {1, columns},
                           .space = Space::shared,
                           .layout = {{{}, {{Place::byte, columns, bytes_of(element->type)}}}}};
    builder.shared.push_back({Decl{vector}});
    tile = load(vector.name, vector.type, {0, axis});
  } else {
    tile =
        declare_tile(builder, builder.shared, stem, element->type, Space::shared, {builder.tile_axes[site.rows], axis});
  }
  std::vector<const Group*> sides = {&plan.tiling.axes[site.columns].dims};
  if (site.rows != no_axis) sides.push_back(&plan.tiling.axes[site.rows].dims);
  const Expr& source = builder.inputs[input - plan.choice.inputs.begin()];
  fills.push_back({Copy{{tile},
                        {in_frame(source, builder.frame, builder.facts.ranges), clip_of(sides, builder.frame)},
                        Engine::bulk,
                        plan.choice.stages,
                        true}});
  tiles.emplace_back(element, tile);
  return tile;
}

}  // namespace warploom
