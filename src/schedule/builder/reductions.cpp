#include <fmt/format.h>

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "schedule/builder/builder.h"

namespace warploom {
namespace {

/// Up to here, rounding `extreme * rate` changes a weight by less than a 16-bit result can show.
constexpr double largest_fused_offset = 1024;

TileSite site_of_total(const Task& task) {
  return {task.rows, task.columns != no_axis && has(task.axes, task.columns) ? task.columns : no_axis};
}

bool has_follower(const Tiling& tiling, std::size_t at, Online how) {
  return std::ranges::any_of(members_of(tiling.live), [&](std::size_t other) {
    return tiling.flow.values[other].online == how && tiling.flow.values[other].extreme == at;
  });
}

/// The tile of the value that `expr` is, if it has these dimensions and the step is the last to read it.
Expr tile_to_reuse(const PlanBuilder& builder, const Expr& expr, const PlanStep& step, Bits dims) {
  const auto at = value_in(expr);
  if (!at || !has(step.consumes, *at)) return {};
  const TileValue& value = builder.plan->tiling.flow.values[*at];
  return expr == value.total && value.dims == dims ? tile_of(builder, expr) : Expr();
}

/// Until the extreme has met a finite term, the only terms are infinite too, and must weigh 0.
Expr shift_of(const TileValue& extreme, const Expr& total) {
  return select(equal(total, identity_of(extreme.op, total->type)), constant(total->type, 0), total);
}

Expr weight_of(const TileValue& extreme, const Expr& term, const Expr& total) {
  const Expr shift = shift_of(extreme, total);
  return substitute(extreme.decay,
                    {{shortfall_variable(total->type)->name, extreme.op == Op::max ? term - shift : shift - term}});
}

/// What a sum shrinks by when its extreme moves from `before` to `total`, which may both be infinite.
Expr decay_between(const TileValue& extreme, const Expr& before, const Expr& total) {
  const Type type = total->type;
  Expr decay = weight_of(extreme, before, total);
  // With a negative rate it grows instead, and a sum that is still 0 must stay so.
  if (extreme.sign) decay = minimum(decay, real_constant(type, std::numeric_limits<float>::max()));
  const Expr is_new = extreme.sign ? equal(before, identity_of(extreme.op, type)) : boolean(false);
  return select(binary(Op::logical_or, is_new, equal(before, total)), constant(type, 1), decay);
}

/// That the extreme is still what it was at `before`, which NaN remains.
Expr has_stayed(const Expr& before, const Expr& total) {
  return binary(Op::logical_or, equal(before, total), binary(Op::not_equal, before, before));
}

Expr stand_in_for(const char* role, const Flow& flow, std::size_t extreme) {
  return stand_in(role, flow.values[extreme].total->type, extreme, flow.values[extreme].dims, flow);
}

/// `exp2(term * rate - offset)` takes one instruction less than `exp2((term - shift) * rate)`. A thread whose offsets
/// are too large to round takes the shift out of its terms first.
Expr fused_weight(PlanBuilder& builder, Block& block, std::size_t at, const Expr& terms) {
  const TileValue& extreme = builder.plan->tiling.flow.values[at];
  const Expr shift = shift_of(extreme, tile_of(builder, extreme.total));
  const Expr& slope = extreme.decay->args[0]->args[1];
  const Expr rate = extreme.op == Op::max ? slope : unary(Op::negate, slope);
  const Expr offset =
      declare_registers(builder, block, "offset", Type::f32, site_of_total(builder.plan->tiling.tasks[at]));
  const Expr largest = declare_tile(builder, block, "largest_offset", Type::f32, Space::registers, {});
  const Expr zero = constant(Type::f32, 0);
  append(block, {{Map{{offset}, unary(Op::negate, shift * rate)}},
                 {Store{largest, zero}},
                 {Map{{largest}, unary(Op::abs, offset), Op::max}},
                 {If{unary(Op::logical_not, less_equal(largest, real_constant(Type::f32, largest_fused_offset))),
                     {{Map{{terms}, terms - shift}}, {Map{{offset}, zero}}}}}});
  return unary(Op::exp2, fused_multiply_add(terms, rate, offset));
}

void update_extreme(PlanBuilder& builder, Block& block, const PlanStep& step, const Expr& term) {
  const std::size_t at = step.item;
  const Tiling& tiling = builder.plan->tiling;
  const TileValue& value = tiling.flow.values[at];
  const Task& task = tiling.tasks[at];
  const Expr total = tile_of(builder, value.total);
  Expr terms =
      tile_to_reuse(builder, unmasked(term, identity_of(value.op, term->type)).term, step, value.dims | value.over);
  if (!terms) terms = declare_registers(builder, block, "term", term->type, site_of(task));
  assign_tile(builder, block, terms, term, site_of(task));
  const Expr before = declare_registers(builder, block, "before", total->type, site_of_total(task));
  append(block, {{Map{{before}, total}}, {Map{{total}, terms, value.op}}});
  const bool has_ties = has_follower(tiling, at, Online::restarted);
  builder.held.insert(builder.held.begin(), {stand_in_for("extreme before", tiling.flow, at), before});
  if (has_ties) builder.held.insert(builder.held.begin(), {stand_in_for("terms", tiling.flow, at), terms});
  if (!has_follower(tiling, at, Online::rescaled)) return;

  const Expr decay = declare_registers(builder, block, "decay", total->type, site_of_total(task));
  block.push_back({Map{{decay}, decay_between(value, before, total)}});
  const bool fuses = builder.facts.approximate && !has_ties && total->type == Type::f32;
  const Expr formula = fuses ? fused_weight(builder, block, at, terms) : weight_of(value, terms, total);
  const Expr weight = declare_registers(builder, block, "weight", total->type, site_of(task));
  block.push_back({Map{{weight}, formula}});
  builder.held.insert(builder.held.begin(), {{stand_in_for("decay", tiling.flow, at), decay}, {value.weight, weight}});
  // With a negative rate, the terms that stand in beyond the axis would weigh the most.
  if (value.sign && task.columns != no_axis && has(task.over, task.columns))
    assign_tile(builder, block, weight, within_axis(builder, task.columns, value.weight, constant(weight->type, 0)),
                site_of(task));
}

/// If the term counts in just one column of each row: that this tile holds that column.
Expr rows_with_terms(PlanBuilder& builder, Block& block, const Expr& term, Op op, const Task& task) {
  const PlanAxis& columns = builder.plan->tiling.axes[task.columns];
  for (const Expr& condition : unmasked(term, identity_of(op, term->type)).conditions) {
    if (condition->op != Op::equal || condition->args[0] != variable(columns.dims[0].name)) continue;
    const Expr place = hold_place(builder, block, condition, site_of(task));
    const TilePlace& tile = builder.frame.places.at(columns.dims[0].name);
    if (place) return binary(Op::bit_and, less_equal(tile.origin, place), less(place, tile.origin + tile.box));
  }
  return {};
}

/// The columns of a value that are merged at a time, which leaves room for many loads in flight.
int chunk_for(const LaunchPlan& plan, const TileSite& site) {
  for (std::size_t group = 0; group < plan.tiling.groups.size() && site.columns != no_axis; ++group) {
    const Task& task = plan.tiling.tasks[plan.tiling.flow.values.size() + group];
    if (task.rows == site.rows && task.columns == site.columns) return plan.choice.stores[group].chunk;
  }
  return site.columns == no_axis ? 1 : plan.choice.tiles[site.columns];
}

/// Folds one block's parts into the totals: those of the extremes, or of the rest once the extremes are final.
Block merge_part(PlanBuilder& builder, const std::map<std::size_t, View>& parts, bool are_online) {
  const LaunchPlan& plan = *builder.plan;
  const std::vector<TileValue>& values = plan.tiling.flow.values;
  const auto read = [&](Block& into, std::size_t at, const TileSite& site) {
    Expr held = declare_registers(builder, into, "share", values[at].total->type, site);
    into.push_back({Copy{{held}, {in_chunk(builder, parts.at(at).element, site), parts.at(at).where}}});
    return held;
  };
  Block block;
  std::map<std::size_t, Expr> extremes;
  for (const auto& entry : parts) {
    const std::size_t at = entry.first;
    const TileValue& value = values[at];
    if ((value.online != Online::no) != are_online) continue;
    const TileValue& extreme = values[value.extreme];
    if (are_online && !extremes.contains(value.extreme))
      extremes[value.extreme] = read(block, value.extreme, site_of_total(plan.tiling.tasks[value.extreme]));
    const auto merge = [&](const TileSite& site) {
      Block chunk;
      Expr part = read(chunk, at, site);
      if (are_online) {
        const Expr own = in_chunk(builder, extremes.at(value.extreme), site);
        const Expr all = in_chunk(builder, tile_of(builder, extreme.total), site);
        part = value.online == Online::rescaled ? part * cast(part->type, decay_between(extreme, own, all))
                                                : select(has_stayed(own, all), part, identity_of(value.op, part->type));
      }
      chunk.push_back({Map{{in_chunk(builder, tile_of(builder, value.total), site)}, part, value.op}});
      return chunk;
    };
    const TileSite site = site_of_total(plan.tiling.tasks[at]);
    const int columns = site.columns == no_axis ? 1 : plan.choice.tiles[site.columns];
    append(block, for_each_chunk(builder, site, columns, chunk_for(plan, site), merge));
  }
  return block;
}

}  // namespace

void start_value(PlanBuilder& builder, Block& block, const PlanStep& step) {
  const std::size_t at = step.item;
  const TileValue& value = builder.plan->tiling.flow.values[at];
  const Task& task = builder.plan->tiling.tasks[at];
  Expr tile = value.initial ? tile_to_reuse(builder, value.initial, step, value.dims) : Expr();
  if (!tile) {
    const std::string stem = value.kind == TileValue::Kind::product ? "acc"
                             : value.kind == TileValue::Kind::state ? "state"
                             : value.op == Op::add                  ? "row_sum"
                                                                    : fmt::format("row_{}", name_of(value.op));
    tile = declare_registers(builder, block, stem, value.total->type, site_of_total(task));
    assign_tile(builder, block, tile, value.initial ? value.initial : identity_of(value.op, tile->type),
                site_of_total(task));
  }
  builder.held.insert(builder.held.begin(), {value.total, tile});
  // The points of a pool are the outermost digit of the tile's columns.
  const std::int64_t points = pool_of(builder.outputs[0]);
  for (std::int64_t point = 0; point < points && points > 1; ++point) {
    const auto first = static_cast<int>(point * builder.plan->choice.tiles[task.columns] / points);
    builder.held.emplace_back(pooled_total(value.total, point),
                              with_args(tile, {tile->args[0], tile->args[1] + first}));
  }
  if (value.running) builder.held.insert(builder.held.begin(), {value.running, tile});
}

Expr decay_for(const PlanBuilder& builder, std::size_t at) {
  const Tiling& tiling = builder.plan->tiling;
  const TileValue& value = tiling.flow.values[at];
  if (value.online != Online::rescaled || (tiling.tasks[at].over & builder.plan->nesting.loops) == 0) return {};
  return cast(value.total->type, tile_of(builder, stand_in_for("decay", tiling.flow, value.extreme)));
}

Expr without_masks_of_weight(const PlanBuilder& builder, const TileValue& value, std::size_t axis, const Expr& term) {
  const Expr nothing = identity_of(value.op, term->type);
  const TileValue& extreme = builder.plan->tiling.flow.values[value.extreme];
  const Masked own = unmasked(term, nothing);
  Expr inner = own.term;
  while (inner->op == Op::cast) inner = Expr(inner->args[0]);
  if (value.online != Online::rescaled || inner != extreme.weight)
    return axis == no_axis ? term : within_axis(builder, axis, term, nothing);
  if (extreme.sign) return term;
  const std::vector<Expr> known = unmasked(extreme.term, identity_of(extreme.op, extreme.term->type)).conditions;
  return select(assuming(all_of(own.conditions), known), own.term, nothing);
}

void update_reduction(PlanBuilder& builder, Block& block, const PlanStep& step) {
  const std::size_t at = step.item;
  const Tiling& tiling = builder.plan->tiling;
  const TileValue& value = tiling.flow.values[at];
  const Task& task = tiling.tasks[at];
  const bool crosses_lanes = task.columns != no_axis && has(task.over, task.columns);
  Expr term = value.term;
  if (value.online == Online::restarted) {
    const Expr& x = tiling.flow.values[value.extreme].term;
    term = rewrite(
        term, [&](const Expr& node) { return node == x ? stand_in_for("terms", tiling.flow, value.extreme) : node; });
  }
  term = without_masks_of_weight(builder, value, crosses_lanes ? task.columns : no_axis, term);
  if (has_follower(tiling, at, Online::rescaled) || has_follower(tiling, at, Online::restarted))
    return update_extreme(builder, block, step, term);

  const Expr total = tile_of(builder, value.total);
  if (const Expr decay = decay_for(builder, at)) block.push_back({Map{{total}, total * decay}});
  if (value.online == Online::restarted) {
    const Expr stayed = has_stayed(tile_of(builder, stand_in_for("extreme before", tiling.flow, value.extreme)),
                                   tile_of(builder, tiling.flow.values[value.extreme].total));
    block.push_back({Map{{total}, select(stayed, total, identity_of(value.op, total->type))}});
  }
  const Held outer = builder.held;
  const Expr has_terms = crosses_lanes ? rows_with_terms(builder, block, term, value.op, task) : Expr();
  evaluate_tiles(builder, block, {term}, site_of(task), [&](Block& into, const std::vector<Expr>& values) {
    Expr terms = values[0];
    const auto is_matrix = [&](const Expr& node) {
      return node->op == Op::load && node->args.size() == 2 && !builder.facts.buffers.contains(node->name);
    };
    if (crosses_lanes && !contains(terms, is_matrix)) {
      terms = declare_registers(builder, into, "term", terms->type, site_of(task));
      into.push_back({Map{{terms}, values[0]}});
    }
    into.push_back({Map{{total, has_terms}, terms, value.op}});
  });
  builder.held = outer;
}

Block merge_parts(PlanBuilder& builder, const PlanStep& loop, const Share& share, Block rest) {
  constexpr std::int64_t most_unrolled_elements = 1 << 17;
  constexpr int few_rows = 32;
  const LaunchPlan& plan = *builder.plan;
  const Expr other = variable(builder.names->fresh("other"), Type::i32);
  builder.facts.ranges[other->name] = {0, Range::unbounded};
  Block publish = {{Note{"Publish this block's share of the totals."}}};
  Block gather = {{Note{"The last block to arrive merges the shares, always in the same order."}}};
  std::map<std::size_t, View> parts;
  std::int64_t elements = 0;
  bool are_plain = true;
  for (const std::size_t at : members_of(loop.members & plan.tiling.live)) {
    const TileValue& value = plan.tiling.flow.values[at];
    const Expr& total = tile_of(builder, value.total);
    const View view = declare_shares(builder, at, share, other);
    parts[at] = {simplify(view.element, builder.facts.ranges), view.where};
    const Expr own = simplify(substitute(view.element, {{other->name, share.part}}), builder.facts.ranges);
    publish.push_back({Copy{{own, view.where}, {total}}});
    gather.push_back({Map{{total}, identity_of(value.op, total->type)}});
    const Task& task = plan.tiling.tasks[at];
    are_plain = are_plain && value.online == Online::no;
    if (total->args.size() > 1)
      elements += std::int64_t{plan.choice.tiles[task.rows]} * plan.choice.tiles[task.columns];
  }
  const auto count = as_integer(share.count);
  for (const bool are_online : {false, true}) {
    Block merge = merge_part(builder, parts, are_online);
    if (merge.empty()) continue;
    gather.push_back({For{.index = other,
                          .begin = 0,
                          .end = share.count,
                          .step = 1,
                          .body = std::move(merge),
                          .unrolled = (are_plain || plan.choice.tiles[main_rows(plan.tiling)] <= few_rows) &&
                                      elements > 0 && count && *count * elements <= most_unrolled_elements}});
  }
  for (Block* block : {&publish, &gather}) {
    if (!count) *block = {{If{less(1, share.count), *block}}};
  }
  append(gather, std::move(rest));
  publish.push_back(
      {Arrival{declare_counters(builder, share.counters, share.counter), share.count, std::move(gather)}});
  return publish;
}

}  // namespace warploom
