#include "schedule/plan/builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// The form whose only operand is what the shared tile holds.
TileForm form_as_staged(const TiledProduct& product, std::size_t side, const Fetch& fetch) {
  if (fetch.computed) return staged_form(product.form, product.form.operands[side]);
  TileForm form = product.form;
  form.operands = {form.operands[side]};
  return form;
}

/// A wide expression that rounds to the factor.
Expr before_rounding(const Expr& factor) {
  const Type type = wide(factor->type);
  if (factor->op == Op::cast && factor->args[0]->type == type) return factor->args[0];
  if (factor->op != Op::select) return cast(type, factor);
  return select(factor->args[0], before_rounding(factor->args[1]), before_rounding(factor->args[2]));
}

/// Works out an operand that is made of other values, and returns the tile that the product reads.
Expr make_operand(PlanBuilder& builder, const Sections& sections, std::size_t at, std::size_t side) {
  const Tiling& tiling = builder.plan->tiling;
  const TiledProduct& product = tiling.products[at];
  const std::size_t axis = axis_of_side(tiling, product, side);
  const TileSite site =
      product.source_rows.at(side) == axis ? TileSite{axis, product.depth} : TileSite{product.depth, axis};
  const std::vector<Expr> axes = {builder.tile_axes[axis], builder.tile_axes[product.depth]};
  const Expr factor = without_masks_of_weight(builder, tiling.flow.values[product.value], product.depth,
                                              product.form.operands[side].factor);
  Expr terms = declare_tile(builder, builder.operands, "terms", factor->type, Space::registers, axes);
  const bool is_late = sections.hand_over != sections.compute;
  if (is_late && !(factor->op == Op::cast && value_in(factor->args[0]))) {
    // The product before still reads `terms`, so the arithmetic goes through a tile of its own.
    const Expr wide_factor = before_rounding(factor);
    const Expr ready = declare_registers(builder, *sections.compute, "term", wide_factor->type, site);
    assign_tile(builder, *sections.compute, ready, wide_factor, site);
    sections.hand_over->push_back({Map{{terms}, cast(factor->type, ready)}});
  } else {
    assign_tile(builder, *sections.hand_over, terms, factor, site);
  }
  if (builder.plan->choice.products[at].fetches.at(side).held) return terms;
  Expr tile = declare_tile(builder, builder.shared, "terms_tile", factor->type, Space::shared, axes);
  sections.hand_over->push_back({Copy{{tile}, {terms}}});
  return tile;
}

}  // namespace

void repack_operands(PlanBuilder& builder) {
  const LaunchPlan& plan = *builder.plan;
  for (const auto& [position, side, rate] : plan.nesting.staged) {
    const TiledProduct& product = plan.tiling.products[position];
    const Fetch& fetch = plan.choice.products[position].fetches.at(side);
    builder.sources.push_back(fetch.packed
                                  ? repack(builder, product.form, product.form.operands[side], fetch, plan.values)
                                  : form_as_staged(product, side, fetch).operands[0].source);
  }
}

void declare_staged(PlanBuilder& builder) {
  const LaunchPlan& plan = *builder.plan;
  for (std::size_t at = 0; at < plan.nesting.staged.size(); ++at) {
    const auto& [position, side, rate] = plan.nesting.staged[at];
    const TiledProduct& product = plan.tiling.products[position];
    const Operand& operand = product.form.operands[side];
    const Fetch& fetch = plan.choice.products[position].fetches.at(side);
    Expr depth = builder.tile_axes[product.depth];
    if (fetch.computed && operand.packing > 1)
      depth = add_axis(builder, builder.names->fresh("pack"), plan.choice.tiles[product.depth] / operand.packing);
    const std::vector<Expr> axes = {builder.tile_axes[axis_of_side(plan.tiling, product, side)], depth};
    const std::size_t owner = plan.choice.buffers[at];
    builder.staged.push_back(owner != at ? with_args(builder.staged[owner], axes)
                                         : declare_tile(builder, builder.shared, operand.name + "_tile",
                                                        fetch.computed ? operand.raw->type : product.form.type,
                                                        Space::shared, axes));
  }
}

Stmt fetch_operand(PlanBuilder& builder, std::size_t staged) {
  using Rate = StagedOperand::Rate;
  const LaunchPlan& plan = *builder.plan;
  const auto& [position, side, rate] = plan.nesting.staged[staged];
  const TiledProduct& product = plan.tiling.products[position];
  const Fetch& fetch = plan.choice.products[position].fetches.at(side);
  const TileForm form = form_as_staged(product, side, fetch);
  const Expr& tile = builder.staged[staged];
  Frame frame = builder.frame;
  if (const int packing = product.form.operands[side].packing; fetch.computed && packing > 1) {
    place_group(frame, form.depth, {plan.choice.tiles[product.depth] / packing},
                {udiv(frame.places.at(form.depth[0].name).origin, packing)}, tile->args[1]);
  }
  const View& source = builder.sources[staged];
  const int depth = rate == Rate::step ? plan.choice.stages : rate == Rate::tile ? plan.choice.tile_stages : 1;
  const bool is_common = rate == Rate::step && !mentions(source.element, plan.tiling.axes[main_rows(plan.tiling)].dims);
  return {Copy{
      .target = {tile},
      .source = operand_view(source, builder.facts.buffers.at(source.element->name), form, frame, builder.facts.ranges),
      .engine = rate == Rate::step || fetch.engine == Engine::bulk ? fetch.engine : Engine::registers,
      .depth = depth,
      .ahead = depth > 1,
      .multicast = is_common ? plan.choice.cluster : 1}};
}

void update_product(PlanBuilder& builder, const Sections& sections, const PlanStep& step, bool streams) {
  const LaunchPlan& plan = *builder.plan;
  const std::size_t at = product_at(plan.tiling, step.item);
  const TiledProduct& product = plan.tiling.products[at];
  const ProductChoice& choice = plan.choice.products[at];
  const Expr sums = tile_of(builder, plan.tiling.flow.values[step.item].total);
  if (const Expr decay = decay_for(builder, step.item)) sections.hand_over->push_back({Map{{sums}, sums * decay}});

  // One step's sums are short enough as they are.
  Atom atom = *choice.tile.atom;
  if (!has(plan.nesting.loops, product.depth) && !plan.tiling.flow.values[step.item].initial &&
      (plan.tiling.tasks[step.item].over & plan.nesting.loops) == 0)
    atom.promote_every = 0;
  TileSchedule schedule = {
      .form = product.form, .choice = choice.tile, .fetches = {choice.fetches.begin(), choice.fetches.end()}};
  schedule.choice.atom = &atom;
  DepthStep depth = {builder.frame, builder.tile_axes[product.depth]};
  for (std::size_t side = 0; side < 2; ++side) {
    const Expr& mask = product.masks.at(side);
    Expr& factor = schedule.form.operands[side].factor;
    depth.tiles.push_back(product.on_chip.at(side) ? make_operand(builder, sections, at, side)
                                                   : builder.staged[step.operands.at(side)]);
    if (mask && choice.fetches.at(side).computed) factor = select(mask, factor, constant(factor->type, 0));
    if (mask && !choice.fetches.at(side).computed)
      append(*sections.multiply, mask_shared_tile(builder, depth.tiles.back(), mask));
  }
  const bool is_computed = choice.fetches[0].computed || choice.fetches[1].computed;
  schedule.slice = depth_slice(atom, choice.tile.k, *builder.facts.target, is_computed);
  schedule.rotated =
      streams && plan.choice.rotates && !has_scale(product.form) && choice.tile.k / schedule.slice % 2 == 0;
  builder.schedule = &schedule;
  builder.axes = {sums->args[0], sums->args[1]};
  builder.accumulators = {sums};
  Products products = build_products(builder, depth);
  builder.schedule = nullptr;
  for (Stmt& stmt : products.before)
    (as<Decl>(stmt) != nullptr ? builder.operands : streams ? *sections.ahead : *sections.multiply).push_back(stmt);
  append(*sections.multiply, std::move(products.step));
  append(streams ? *sections.behind : *sections.multiply, std::move(products.after));
}

Block apply_epilogue(PlanBuilder& builder, std::size_t at) {
  constexpr int chunk = 32;
  const LaunchPlan& plan = *builder.plan;
  const Task& task = plan.tiling.tasks[at];
  const TileValue& value = plan.tiling.flow.values[at];
  const auto apply = [&](const TileSite& site) {
    Block block;
    assign_tile(builder, block, at_site(builder, value.total, site), value.epilogue, site);
    return block;
  };
  // A chunk at a time, what it loads fits in registers beside the sums.
  const TileChoice& tile = plan.choice.products[product_at(plan.tiling, at)].tile;
  if (!has_producer(plan.choice) || tile.warps[1] > 1 || tile.n % chunk != 0 || plan.boxes[task.columns].size() > 1)
    return apply(site_of(task));
  const Expr axis = add_axis(builder, builder.names->fresh("column"), chunk);
  return repeat(builder, "chunk", tile.n / chunk,
                [&](const Expr& index) { return apply({task.rows, task.columns, axis, index * chunk + axis}); });
}

}  // namespace warploom
