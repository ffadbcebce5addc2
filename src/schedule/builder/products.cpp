#include <numeric>

#include "analysis/graph/conditions.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"
#include "schedule/tile/factors.h"
#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

/// The form whose only operand is what the shared tile holds.
TileForm form_as_staged(const TiledProduct& product, std::size_t side, const Fetch& fetch) {
  if (fetch.computed) return staged_form(product.form, product.form.operands[side]);
  TileForm form = product.form;
  form.operands = {form.operands[side]};
  return form;
}

/// The element of a staged tile at the product's own axes, whichever product it was fetched for.
Expr staged_tile(const PlanBuilder& builder, std::size_t at, std::size_t side, std::size_t staged) {
  const LaunchPlan& plan = *builder.plan;
  const Loan* loan = loan_to(plan.nesting, at, side);
  if (loan == nullptr) return builder.staged[staged];
  const TiledProduct& product = plan.tiling.products[at];
  std::vector<Expr> axes = {builder.tile_axes[axis_of_side(plan.tiling, product, side)],
                            builder.tile_axes[product.depth]};
  if (loan->is_crossed) std::ranges::reverse(axes);
  return with_args(builder.staged[staged], std::move(axes));
}

/// Shortens a slice until it lies within one group of each scale that the operand has, if an instruction can.
int within_groups(const TileForm& form, const Operand& operand, int slice, int least) {
  visit(operand.factor, [&](const Expr& node) {
    const auto shorter = static_cast<int>(
        std::gcd<std::int64_t>(slice, node->op == Op::load ? period_along(node, form.depth[0].name) : 0));
    slice = shorter % least == 0 ? shorter : slice;
  });
  return slice;
}

/// A wide expression that rounds to the factor.
Expr before_rounding(const Expr& factor) {
  const Type type = wide(factor->type);
  if (factor->op == Op::cast && factor->args[0]->type == type) return factor->args[0];
  if (factor->op != Op::select) return cast(type, factor);
  return select(factor->args[0], before_rounding(factor->args[1]), before_rounding(factor->args[2]));
}

/// Works out an operand that is made of other values, and returns the tile that the product reads.
Expr make_operand(PlanBuilder& builder, const Sections& sections, std::size_t at, std::size_t side, bool is_prepared) {
  const Tiling& tiling = builder.plan->tiling;
  const TiledProduct& product = tiling.products[at];
  const std::size_t axis = axis_of_side(tiling, product, side);
  const TileSite site =
      product.source_rows.at(side) == axis ? TileSite{axis, product.depth} : TileSite{product.depth, axis};
  const std::vector<Expr> axes = {builder.tile_axes[axis], builder.tile_axes[product.depth]};
  const Expr factor = without_masks_of_weight(builder, tiling.flow.values[product.value], product.depth,
                                              product.form.operands[side].factor);
  Expr terms = is_prepared ? builder.prepared
                           : declare_tile(builder, builder.operands, "terms", factor->type, Space::registers, axes);
  const bool is_late = sections.hand_over != sections.compute;
  if (!is_prepared && is_late && !(factor->op == Op::cast && value_in(factor->args[0]))) {
    // The product before still reads `terms`, so the arithmetic goes through a tile of its own.
    const Expr wide_factor = before_rounding(factor);
    const Expr ready = declare_registers(builder, *sections.compute, "term", wide_factor->type, site);
    assign_tile(builder, *sections.compute, ready, wide_factor, site);
    sections.hand_over->push_back({Map{{terms}, cast(factor->type, ready)}});
  } else if (!is_prepared) {
    assign_tile(builder, *sections.hand_over, terms, factor, site);
  }
  if (builder.plan->choice.products[at].fetches.at(side).held) return terms;
  Expr tile = declare_tile(builder, builder.shared, "terms_tile", factor->type, Space::shared, axes);
  sections.hand_over->push_back({Copy{.target = {tile}, .source = {terms}, .depth = operand_slots(tiling, at)}});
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
    const std::size_t along = axis_of_side(plan.tiling, product, side);
    std::vector<Expr> axes = {builder.tile_axes[along], depth};
    if (fetch.computed && operand.side_packing > 1)
      axes[0] = add_axis(builder, builder.names->fresh("pack"), plan.choice.tiles[along] / operand.side_packing);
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
  if (const int packing = product.form.operands[side].side_packing; fetch.computed && packing > 1) {
    const Group& dims = form.sides.at(side);
    const TilePlace place = frame.places.at(dims[0].name);
    place_group(frame, dims, {place.box / packing}, {udiv(place.origin, packing)}, tile->args[0]);
  }
  const View& source = builder.sources[staged];
  // Zeros in place of the next range's rows take no traffic, and less power to multiply.
  if (builder.in_round && is_gather(source.element) && fetch.engine == Engine::async)
    frame.clips[plan.tiling.flow.rounds->range.index] = conjuncts(builder.in_round).back();
  const int depth = rate == Rate::step ? plan.choice.stages : rate == Rate::tile ? plan.choice.tile_stages : 1;
  const Task& all = main_task(plan.tiling);
  const Bits moves = axes_in(source.element, plan.tiling) | bit(axis_of_side(plan.tiling, product, side));
  const bool is_common = rate == Rate::step && cluster_size(plan.choice) > 1;
  const int sharers = !is_common ? 1 : plan.choice.cluster.at(has(moves, all.rows) ? 1 : 0);
  const bool is_streamed = rate == Rate::step && plan.options.evicts_first.at(side);
  return {Copy{
      .target = {tile},
      .source = operand_view(source, builder.facts.buffers.at(source.element->name), form, frame, builder.facts.ranges),
      .engine = rate == Rate::step || fetch.engine == Engine::bulk ? fetch.engine : Engine::registers,
      .depth = depth,
      .ahead = depth > 1,
      .multicast = sharers,
      .once = is_streamed,
      .prefetch = is_streamed ? plan.options.prefetch : 0}};
}

void prepare_operand(PlanBuilder& builder, Block& block, std::size_t value) {
  const Tiling& tiling = builder.plan->tiling;
  const TiledProduct& product = tiling.products[product_at(tiling, value)];
  const TileSite site = {tiling.tasks[value].rows, product.depth};
  Expr factor = product.form.operands[0].factor;
  builder.prepared = declare_registers(builder, builder.operands, "terms", factor->type, site);
  // Each of its axes is the depth of one of the two products.
  for (const std::size_t axis : {site.rows, site.columns})
    factor = within_axis(builder, axis, factor, constant(factor->type, 0));
  assign_tile(builder, block, builder.prepared, factor, site);
}

ProductStep product_step(const PlanBuilder& builder, const PlanStep& update) {
  const LaunchPlan& plan = *builder.plan;
  const std::size_t first = product_at(plan.tiling, update.item);
  ProductStep step = {.form = plan.tiling.products[first].form,
                      .choice = plan.choice.products[first].tile,
                      .depth = builder.tile_axes[plan.tiling.products[first].depth]};
  step.form.operands.clear();
  step.form.products.clear();
  visit({update}, [&](const PlanStep& own) {
    const std::size_t at = product_at(plan.tiling, own.item);
    const TiledProduct& product = plan.tiling.products[at];
    step.has_whole_steps = step.has_whole_steps || has_whole_steps(plan, at);
    FormProduct& added = step.form.products.emplace_back(product.form.products[0]);
    for (std::size_t side = 0; side < 2; ++side) {
      const bool is_staged = !product.on_chip.at(side);
      const Expr tile = is_staged ? staged_tile(builder, at, side, own.operands.at(side)) : Expr();
      added.operands.at(side) =
          (is_staged ? std::ranges::find(step.tiles, tile) : step.tiles.end()) - step.tiles.begin();
      if (added.operands.at(side) < step.tiles.size()) continue;
      step.tiles.push_back(tile);
      step.sources.push_back(is_staged ? builder.sources[own.operands.at(side)] : View());
      step.form.operands.push_back(product.form.operands[side]);
      step.fetches.push_back(plan.choice.products[at].fetches.at(side));
    }
    step.accumulators.push_back(tile_of(builder, plan.tiling.flow.values[own.item].total));
  });
  step.axes = {step.accumulators[0]->args[0], step.accumulators[0]->args[1]};
  const bool is_computed = std::ranges::any_of(step.fetches, &Fetch::computed);
  step.slice = depth_slice(*step.choice.atom, step.choice.k, *builder.facts.target, is_computed);
  for (std::size_t at = 0; at < step.fetches.size(); ++at) {
    if (step.fetches[at].computed)
      step.slice = within_groups(step.form, step.form.operands[at], step.slice, step.choice.atom->k);
  }
  return step;
}

void update_product(PlanBuilder& builder, const Sections& sections, const PlanStep& update, bool streams) {
  const LaunchPlan& plan = *builder.plan;
  const std::size_t at = product_at(plan.tiling, update.item);
  const TiledProduct& product = plan.tiling.products[at];
  ProductStep step = product_step(builder, update);
  const Expr& sums = step.accumulators[0];
  if (const Expr decay = decay_for(builder, update.item)) sections.hand_over->push_back({Map{{sums}, sums * decay}});

  // One step's sums are short enough as they are.
  Atom atom = *step.choice.atom;
  if (!has(plan.nesting.loops, product.depth) && !plan.tiling.flow.values[update.item].initial &&
      (plan.tiling.tasks[update.item].over & plan.nesting.loops) == 0)
    atom.promote_every = 0;
  step.choice.atom = &atom;
  for (std::size_t side = 0; side < 2; ++side) {
    const Expr& mask = product.masks.at(side);
    Expr& factor = step.form.operands[side].factor;
    if (product.on_chip.at(side)) step.tiles[side] = make_operand(builder, sections, at, side, update.is_prepared);
    if (!mask) continue;
    if (step.fetches[side].computed && !only_converts(step.form.operands[side])) {
      factor = select(mask, factor, constant(factor->type, 0));
    } else if (std::ranges::count(builder.masked, std::pair(step.tiles[side], mask)) == 0) {
      // Zeroing it again would race with the product that is reading it.
      builder.masked.emplace_back(step.tiles[side], mask);
      append(*sections.multiply, mask_shared_tile(builder, step.tiles[side], mask));
    }
  }
  if (plan.tiling.flow.values[update.item].is_shared) builder.shared_operands = step.tiles;
  step.rotated = streams && plan.choice.rotates && !has_scale(step.form) && atom.promote_every == 0 &&
                 step.choice.k / step.slice % 2 == 0;
  Products products = build_products(builder, step);
  for (Stmt& stmt : products.before)
    (as<Decl>(stmt) != nullptr ? builder.operands : streams ? *sections.ahead : *sections.multiply).push_back(stmt);
  append(*sections.multiply, std::move(products.step));
  append(streams ? *sections.behind : *sections.multiply, std::move(products.after));
}

Block repair_part(PlanBuilder& builder, std::size_t at) {
  const Tiling& tiling = builder.plan->tiling;
  const TileValue& value = tiling.flow.values[at];
  const std::size_t depth = tiling.products[product_at(tiling, at)].depth;
  const Expr& sums = tile_of(builder, value.total);
  const Expr zero = constant(sums->type, 0);
  const Expr mask = all_of(unmasked(value.term, zero).conditions);
  const Expr term = variable(builder.names->fresh("plain_term"), Type::i32);
  const int terms = builder.plan->choice.tiles[depth];
  builder.facts.ranges[term->name] = {0, terms - 1};
  const Substitution one = {{builder.tile_axes[depth]->name, term}};
  const auto factor = [&](std::size_t side) {
    return cast(sums->type, substitute(builder.shared_operands.at(side), one));
  };
  const Expr counts = substitute(at_site(builder, mask, site_of(tiling.tasks[at])), one);
  const Stmt add = {Map{{sums}, select(counts, fused_multiply_add(factor(0), factor(1), sums), sums)}};
  Block block = {
      {Note{"A value behind the mask may have spoilt a sum, since 0 * NaN is NaN. A plain loop leaves it out."}}};
  const Expr total = declare_tile(builder, block, "all_sums", sums->type, Space::registers, {});
  append(block, {{Store{total, zero}},
                 {Map{{total}, sums, Op::add}},
                 {If{binary(Op::not_equal, total, total), {{Map{{sums}, zero}}, {For{term, 0, terms, 1, {add}}}}}},
                 effect("sync_warp")});
  return guarded(cuts_tile(builder, mask), std::move(block));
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
  if (!has_producer(plan.choice) || tile.warps[1] > 1 || tile.n % chunk != 0 || tile.n <= 2 * chunk ||
      plan.boxes[task.columns].size() > 1)
    return apply(site_of(task));
  return for_each_chunk(builder, site_of(task), tile.n, chunk, apply);
}

}  // namespace warploom
