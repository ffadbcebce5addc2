#include "schedule/plan/lone.h"

#include <algorithm>

#include "schedule/plan/explain.h"

namespace warploom {
namespace {

/// The form with the atom's rows as its own, as plans have them.
TileForm along_atom(TileForm form, const TileChoice& choice) {
  if (!choice.swapped) return form;
  std::swap(form.sides[0], form.sides[1]);
  for (Operand& operand : form.operands) operand.side = 1 - operand.side;
  for (FormProduct& product : form.products) std::swap(product.operands[0], product.operands[1]);
  return form;
}

/// Returns the new axis as a set, which is empty if it has no dimensions.
Bits add_group(LaunchPlan& plan, const Group& dims, const Boxes& boxes, bool is_tiled) {
  if (dims.empty()) return 0;
  Tiling& tiling = plan.tiling;
  PlanAxis& axis = tiling.axes.emplace_back(PlanAxis{.dims = dims, .is_tiled = is_tiled});
  int tile = 1;
  for (std::size_t at = 0; at < dims.size(); ++at) {
    axis.dim_set |= bit(tiling.flow.dims.size());
    tiling.flow.dims.push_back(dims[at]);
    tile *= static_cast<int>(boxes[at]);
  }
  plan.boxes.push_back(boxes);
  plan.choice.tiles.push_back(tile);
  return bit(tiling.axes.size() - 1);
}

/// One loop fetches every operand, and multiplies all products together.
PlanStep main_loop(const TileForm& form, std::size_t depth, Nesting& nesting) {
  PlanStep loop = {.kind = PlanStep::Kind::loop, .item = depth, .support = boolean(true)};
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const std::size_t side = form.operands[at].side;
    const auto reads_it = [&](const FormProduct& product) { return product.operands.at(side) == at; };
    nesting.staged.push_back(
        {static_cast<std::size_t>(std::ranges::find_if(form.products, reads_it) - form.products.begin()), side});
    loop.body.push_back({PlanStep::Kind::fetch, at});
  }
  for (std::size_t at = 0; at < form.products.size(); ++at) {
    (at == 0 ? loop : loop.body.back()).body.push_back({PlanStep::Kind::update, at, form.products[at].operands});
    loop.members |= bit(at);
  }
  return loop;
}

void add_products(LaunchPlan& plan, const TileSchedule& schedule, const TileForm& form, const Task& task) {
  Tiling& tiling = plan.tiling;
  const std::size_t depth = tiling.axes.size() - 1;
  const Bits over = tiling.axes[depth].dim_set;
  const Bits dims = (bit(tiling.flow.dims.size()) - 1) & ~over;
  TileChoice tile = schedule.choice;
  tile.swapped = false;
  for (const FormProduct& product : form.products) {
    const std::size_t at = tiling.products.size();
    const auto [a, b] = product.operands;
    tiling.flow.values.push_back({.kind = TileValue::Kind::product,
                                  .total = stand_in("total", product.sum->type, at, dims, tiling.flow),
                                  .dims = dims,
                                  .over = over});
    tiling.live |= bit(at);
    tiling.tasks.push_back(task);
    TileForm& own = tiling.products.emplace_back(TiledProduct{at, depth, form}).form;
    own.operands = {form.operands[a], form.operands[b]};
    own.products = {{product.sum, {0, 1}, product.scale}};
    plan.choice.products.push_back({tile, {schedule.fetches[a], schedule.fetches[b]}});
    plan.nesting.steps.push_back({PlanStep::Kind::start, at});
  }
}

LaunchPlan plan_of(const TileSchedule& schedule) {
  const TileChoice& tile = schedule.choice;
  const TileForm form = along_atom(schedule.form, tile);
  LaunchPlan plan = {.choice = {.family = tile.atom,
                                .bulk_fed = tile.bulk_fed,
                                .warps = tile.warps[0] * tile.warps[1],
                                .warp_columns = tile.warps[1],
                                .teams = tile.teams,
                                .resident = tile.resident,
                                .cluster = tile.cluster,
                                .split = tile.split_k,
                                .stream_k = tile.stream_k,
                                .stores = {{tile.chunk, schedule.stores}},
                                .stages = tile.stages,
                                .microseconds = tile.microseconds},
                     .options = schedule.options,
                     .classes = schedule.classes,
                     .finished_apart = tile.finishes_apart ? std::optional(schedule.form) : std::nullopt,
                     .atoms = {schedule.atom},
                     .values = schedule.values,
                     .decisions = schedule.decisions,
                     .alternatives = schedule.alternatives,
                     .estimator = schedule.estimator};
  plan.choice.rotates = schedule.rotated;
  Tiling& tiling = plan.tiling;
  Task task = {.axes = add_group(plan, form.batch, Boxes(form.batch.size(), 1), false)};
  if (form.rounds) tiling.flow.rounds = {0, *form.rounds};
  task.rows = tiling.axes.size();
  task.columns = task.rows + 1;
  for (std::size_t side = 0; side < 2; ++side)
    task.axes |= add_group(plan, form.sides.at(side), schedule.side_boxes.at(side_of(tile, side)), true);
  task.over = add_group(plan, form.depth, schedule.depth_boxes, true);
  add_products(plan, schedule, form, task);
  tiling.tasks.push_back({.axes = task.axes, .rows = task.rows, .columns = task.columns, .needs = tiling.live});
  tiling.groups.push_back({.form = form});

  Nesting& nesting = plan.nesting;
  std::tie(nesting.grid, nesting.loops) = std::pair(task.axes, task.over);
  nesting.steps.push_back(main_loop(form, tiling.axes.size() - 1, nesting));
  nesting.steps.push_back({PlanStep::Kind::store, form.products.size()});
  for (std::size_t at = 0; at < nesting.staged.size(); ++at) plan.choice.buffers.push_back(at);
  if (plan.classes) {
    plan.choice.spacing = tile.classes;
    plan.classes->side = side_of(tile, plan.classes->side);
  }
  return plan;
}

/// The builder may read an element where the condition around it fails. It pads the others itself.
void pad_gathers(Tiling& tiling, const Facts& facts) {
  for (Store& result : tiling.groups[0].form.results) {
    result.value = rewrite(result.value, [&](const Expr& node) {
      const bool is_gather = node->op == Op::load && std::ranges::any_of(node->args, has_load);
      return is_gather ? padded_in(tiling.flow, node, facts) : node;
    });
  }
}

std::size_t count_indices(const TileForm& form) {
  return form.batch.size() + form.sides[0].size() + form.sides[1].size() + form.depth.size();
}

}  // namespace

std::optional<LaunchPlan> plan_lone_product(const Stmt& nest, const Facts& facts, const Integers& values,
                                            const Settings& settings) {
  std::optional<LoneProduct> product = lone_product_in(nest);
  const std::optional<TileSchedule> schedule = product ? choose_tiles(*product, facts, values, settings) : std::nullopt;
  if (!schedule || count_indices(schedule->form) >= 8 * sizeof(Bits)) return std::nullopt;
  LaunchPlan plan = plan_of(*schedule);
  plan.tiling.flow.ranges = facts.ranges;
  pad_gathers(plan.tiling, facts);
  std::vector<Expr> premises;
  split_divided_index(*product, values, premises);
  plan.loops = place_loops(*product, plan.choice);
  return plan;
}

}  // namespace warploom
