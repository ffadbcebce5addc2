#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "common/facts.h"
#include "common/loops.h"
#include "ir/print.h"
#include "schedule/builder/builder.h"

namespace warploom {
namespace {

using Steps = std::span<const PlanStep>;

Sections all_in(Block& block) { return {&block, &block, &block, &block, &block}; }

/// How many warpgroups have rows of their own and never wait for each other; 1 if they do. Such groups drift apart
/// until one's products hide another's arithmetic, which a barrier between them would undo.
int independent_groups(const LaunchPlan& plan) {
  const PlanChoice& choice = plan.choice;
  bool are_apart = choice.family->reads_shared && choice.split == 1;
  for (std::size_t at = 0; at < choice.products.size(); ++at) {
    const TiledProduct& product = plan.tiling.products[at];
    are_apart = are_apart && choice.products[at].tile.warps[1] == 1 && !product.on_chip[1] &&
                (!product.on_chip[0] || choice.products[at].fetches[0].held) &&
                plan.tiling.tasks[product.value].rows == main_rows(plan.tiling);
  }
  for (const StoreChoice& store : choice.stores)
    are_apart = are_apart && std::ranges::count(store.modes, StoreMode::shared) == 0;
  return are_apart ? choice.warps / choice.family->warps : 1;
}

class StepWriter {
 public:
  explicit StepWriter(PlanBuilder& builder) : builder_(builder), plan_(*builder.plan), tiling_(plan_.tiling) {}

  /// All that a block does for one item.
  Block write_item(const GridItem& item) {
    item_ = item;
    Block block;
    if (may_leak(tiling_)) {
      builder_.leak = declare_tile(builder_, block, "leak", Type::f32, Space::registers, {});
      block.push_back({Store{builder_.leak, constant(Type::f32, 0)}});
    }
    hold_early_loads(builder_, block);
    const Steps steps = plan_.nesting.steps;
    split_ = as_integer(item.share.count) != 1 ? splittable_loop(tiling_, plan_.nesting) : nullptr;
    const bool merges = split_ != nullptr && !plan_.finished_apart;
    const std::size_t shared_steps = merges ? split_ - steps.data() + 1 : 0;
    write(steps.first(shared_steps), all_in(block));
    Block rest = write_to_the_end(steps.subspan(shared_steps));
    append(block, merges ? merge_parts(builder_, *split_, item.share, std::move(rest)) : std::move(rest));
    append(block, end_turn(item.turn));
    return item.share.exists ? Block{{If{item.share.exists, std::move(block)}}} : block;
  }

  void write(Steps steps, const Sections& sections, bool streams = false) {
    for (const PlanStep& step : steps) write(step, sections, streams);
  }

 private:
  Block write_to_the_end(Steps steps) {
    const auto is_final = [&](const PlanStep& step) {
      return step.kind == PlanStep::Kind::store && !adds_parts(tiling_, step.item);
    };
    const auto stores = builder_.leak ? std::ranges::find_if(steps, is_final) : steps.end();
    Block block;
    write({steps.begin(), stores}, all_in(block));
    if (!builder_.leak) return block;
    const int groups = independent_groups(plan_);
    const char* vote = groups > 1 ? "sync_warpgroup_any" : "sync_block_any";
    If branch = {call(vote, Type::boolean, {binary(Op::not_equal, builder_.leak, builder_.leak)}),
                 recompute_outputs(builder_, groups)};
    write({stores, steps.end()}, all_in(branch.otherwise));
    block.push_back({std::move(branch)});
    return block;
  }

  void write(const PlanStep& step, const Sections& sections, bool streams) {
    Block& block = *sections.compute;
    switch (step.kind) {
      case PlanStep::Kind::start: return start_value(builder_, block, step);
      case PlanStep::Kind::fetch: return sections.multiply->push_back(fetch_operand(builder_, step.item));
      case PlanStep::Kind::prepare: return prepare_operand(builder_, block, step.item);
      case PlanStep::Kind::update: return update(step, sections, streams);
      case PlanStep::Kind::finish: return finish(step.item, block);
      case PlanStep::Kind::store:
        return append(block, in_turn(adds_parts(tiling_, step.item) ? item_.turn : Turn(), position_,
                                     store_outputs(builder_, step.item)));
      case PlanStep::Kind::loop: return write_loop(step, block);
    }
  }

  void update(const PlanStep& step, const Sections& sections, bool streams) {
    const TileValue& value = tiling_.flow.values[step.item];
    if (value.kind == TileValue::Kind::product) return update_product(builder_, sections, step, streams);
    if (value.kind == TileValue::Kind::reduction) return update_reduction(builder_, *sections.compute, step);
    // Other states may still read this one, so it is replaced at the end of the step.
    const TileSite site = site_of(tiling_.tasks[step.item]);
    const Expr next = declare_registers(builder_, *sections.compute, "next", value.term->type, site);
    assign_tile(builder_, *sections.compute, next, value.term, site);
    replacements_.push_back({Map{{tile_of(builder_, value.total)}, next}});
  }

  void finish(std::size_t at, Block& block) {
    const TileValue& value = tiling_.flow.values[at];
    const Expr tile = tile_of(builder_, value.total);
    if (value.may_leak && value.is_shared) return append(block, repair_part(builder_, at));
    if (value.may_leak && is_float(tile->type)) block.push_back({Map{{builder_.leak}, cast(Type::f32, tile), Op::max}});
    if (value.epilogue) append(block, apply_epilogue(builder_, at));
  }

  /// A range from data has one edge less if its first tile starts with it, which tiles of whole rows can.
  [[nodiscard]] bool may_start_anywhere(const PlanStep& loop) const {
    if (!is_plain_product_loop(tiling_, loop) || !has_load(loop.support) || loop.listed) return false;
    const std::size_t at = product_at(tiling_, loop.body.back().item);
    const auto has_rows = [](const Fetch& fetch) { return !fetch.depth_inner && !fetch.computed && !fetch.packed; };
    return !has_scale(tiling_.products[at].form) && std::ranges::all_of(plan_.choice.products[at].fetches, has_rows);
  }

  /// The steps that this block takes: its part of those in which the mask leaves anything.
  /// Tiles start at multiples of their size, or else `start` receives where the first one does. `number` receives
  /// which of all steps an iteration is.
  For steps_of(const PlanStep& step, Block& block, Counts& counts, Expr& start, Expr& number) {
    const PlanAxis& axis = tiling_.axes[step.item];
    const bool is_dealt = &step == split_ && plan_.choice.stream_k;
    counts = is_dealt ? item_.steps : count_tiles(builder_, axis.dims, plan_.boxes[step.item], "steps");
    const auto name = [&](const char* stem, const Expr& value) {
      return name_value(builder_, block, stem, cast(Type::i32, value));
    };
    For loop = {variable(builder_.names->fresh("step"), Type::i32), 0, counts.all, 1};
    if (as_integer(step.support) != 1) {
      const Expr support = with_uniform_lets(builder_, step.support, block);
      hold_data_bounds(builder_, block, support);
      auto [begin, end] = range_where(support, axis.dims[0], extremes_of(builder_), tiling_, builder_.facts.ranges);
      if (const auto live = live_range(builder_, block, step))
        std::tie(begin, end) = std::pair(maximum(begin, minimum(live->first, axis.dims[0].extent)),
                                         minimum(end, maximum(live->second, 0)));
      const int tile = plan_.choice.tiles[step.item];
      if (may_start_anywhere(step) && as_integer(simplify(begin, builder_.facts.ranges)) != 0) {
        start = name("first_term", begin);
        loop.end = name("end_step", ceil_div(maximum(end - cast(Type::i64, start), 0), tile));
      } else {
        loop.begin = name("first_step", udiv(begin, tile));
        loop.end = name("end_step", ceil_div(end, tile));
      }
    }
    const bool is_listed = step.listed && !is_dealt && !plan_.classes;
    number = is_listed ? take_listed_steps(builder_, block, step, counts.all, loop) : loop.index;
    if (&step == split_) take_share(builder_, block, item_.share, loop);
    builder_.facts.ranges[loop.index->name] = range_of(loop, builder_.facts.ranges);
    return loop;
  }

  void write_loop(const PlanStep& step, Block& block) {
    const auto outer = std::tuple(builder_.frame, builder_.held, builder_.uniforms, builder_.data_bounds);
    Held outer_masked = std::exchange(builder_.masked, {});
    Block outer_replacements = std::exchange(replacements_, {});
    for (const FormIndex& dim : tiling_.axes[step.item].dims) builder_.frame.places.erase(dim.name);
    Counts counts;
    Expr start;
    Expr number;
    For loop = steps_of(step, block, counts, start, number);
    std::vector<Expr> origins =
        origins_of(builder_, loop.body, tiling_.axes[step.item].dims, plan_.boxes[step.item], counts, number);
    if (start) origins[0] = name_value(builder_, loop.body, "first", start + origins[0]);
    const bool streams = is_plain_product_loop(tiling_, step);
    const Expr head =
        plan_.classes ? count_head(builder_, block, product_step(builder_, step.body.back()), *plan_.classes) : Expr();
    // A class's map starts after its head, so lowering must see that no step starts before that.
    if (head) origins[0] = name_value(builder_, loop.body, "aligned", maximum(origins[0], 0)) + head;
    const Expr outer_position = position_;
    if (item_.turn.own) position_ = position_ * counts.all + number;
    const For range = {loop.index, loop.begin, loop.end, loop.step};
    place_axis(builder_, step.item, origins, start || head);
    if (!start) hold_data_bounds(builder_, loop.body, step.support);
    block.push_back({Note{fmt::format("The loop along {}.", tiling_.axes[step.item].dims[0].name)}});
    builder_.open_loops.push_back({step.item, &block});
    if (const std::size_t leading = plan_.choice.overlaps ? leading_steps(tiling_, step) : 0) {
      write_overlapped(step, leading, std::move(loop), block);
    } else {
      std::vector<PlanStep> body = step.body;
      // Without a producer, copies that stand together share a barrier.
      if (!has_producer(plan_.choice))
        std::ranges::stable_partition(body, [](const PlanStep& inner) { return inner.kind == PlanStep::Kind::fetch; });
      Block behind;
      Sections sections = all_in(loop.body);
      std::tie(sections.ahead, sections.behind) = std::pair(&block, &behind);
      const auto first = std::ssize(loop.body);
      write(body, sections, streams);
      const Block& fills = builder_.open_loops.back().fills;
      loop.body.insert(loop.body.begin() + first, fills.begin(), fills.end());
      append(loop.body, std::move(replacements_));
      block.push_back({std::move(loop)});
      append(block, std::move(behind));
    }
    builder_.open_loops.pop_back();
    replacements_ = std::move(outer_replacements);
    position_ = outer_position;
    builder_.masked = std::move(outer_masked);
    std::tie(builder_.frame, builder_.held, builder_.uniforms, builder_.data_bounds) = outer;
    if (!streams) return;
    const ProductStep product = product_step(builder_, step.body.back());
    if (head) append(block, add_head(builder_, product, head, range));
    append(block, recompute_spoilt_sums(builder_, product, range, plan_.boxes[step.item], counts));
  }

  /// A step's last products are issued in the next step, just after its first ones, so the matrix units work on them
  /// while the threads do that step's arithmetic.
  ///
  ///   before: for s { first(s); compute(s); last(s) }
  ///   after:  first(0); compute(0); for s in 1.. { first(s); last(s - 1); compute(s) }; last(end - 1)
  void write_overlapped(const PlanStep& step, std::size_t leading, For loop, Block& block) {
    Block first = loop.body;
    Block last = loop.body;
    Block compute;
    Block hand_over;
    write(Steps(step.body).first(leading), all_in(first));
    write(Steps(step.body).subspan(leading), {&last, &last, &compute, &hand_over, &last});
    append(compute, std::move(hand_over));
    const auto at_step = [&](const Block& body, const Expr& index) {
      return with_fresh_names(substitute(body, {{loop.index->name, index}}), *builder_.names);
    };
    Block head = first;
    append(head, compute);
    // Each part is a scope of its own, so that the ring's slots are handed back at its end.
    If any = {less(loop.begin, loop.end), {{If{boolean(true), at_step(head, loop.begin)}}}};
    const Stmt tail = {If{boolean(true), at_step(last, loop.end - 1)}};
    loop.body = std::move(first);
    append(loop.body, at_step(last, loop.index - 1));
    append(loop.body, std::move(compute));
    loop.begin = loop.begin + 1;
    append(any.then, {{std::move(loop)}, tail});
    block.push_back({std::move(any)});
  }

  PlanBuilder& builder_;
  const LaunchPlan& plan_;
  const Tiling& tiling_;
  GridItem item_;
  const PlanStep* split_ = nullptr;
  Expr position_ = constant(Type::i32, 0);  ///< Counts the steps of the loops around, with those that masks leave out.
  Block replacements_;                      ///< Of the states, at the end of the loop at hand.
};

/// Declares the tile axes, with the rows first as a cluster needs, and places those that one tile covers.
void add_axes(PlanBuilder& builder) {
  const LaunchPlan& plan = *builder.plan;
  std::vector<std::size_t> axes = members_of(tiled_axes(plan.tiling));
  std::ranges::stable_partition(axes, [&](std::size_t axis) { return axis == main_rows(plan.tiling); });
  builder.tile_axes.resize(plan.tiling.axes.size());
  for (const std::size_t axis : axes) {
    const FormIndex& dim = plan.tiling.axes[axis].dims[0];
    builder.tile_axes[axis] = add_axis(builder, dim.name, plan.choice.tiles[axis]);
    if (has(plan.nesting.grid | plan.nesting.loops, axis)) continue;
    check_count(builder, dim.extent);
    const Expr fits = less_equal(dim.extent, plan.choice.tiles[axis]);
    if (as_integer(fits) != 1)
      builder.host.push_back({Check{fits, fmt::format("this kernel was compiled for {}", print(fits))}});
    place_axis(builder, axis, {0});
  }
}

}  // namespace

Block apply_plan(const LaunchPlan& plan, const Facts& facts, const std::string& name, Names& names) {
  const PlanChoice& choice = plan.choice;
  PlanBuilder builder = {{.facts = facts, .names = &names}, &plan};
  builder.launch = {.name = name,
                    .block = {choice.teams * choice.warps * facts.target->lanes, 1, 1},
                    .cluster = cluster_size(choice),
                    .resident = choice.resident,
                    .dependent = plan.options.dependent,
                    .teams = choice.teams};
  for (const Expr& premise : plan.tiling.products[0].form.premises) builder.host.push_back(assumption(premise));
  for (std::size_t at = 0; at < choice.products.size(); ++at) {
    const Expr rest = binary(Op::floor_mod, plan.tiling.products[at].form.depth[0].extent, choice.products[at].tile.k);
    if (has_whole_steps(plan, at) && !as_integer(rest)) builder.host.push_back(assumption(equal(rest, 0)));
  }
  for (const FormIndex& dim : plan.tiling.flow.dims) names.fresh(dim.name);
  // The launches before and after have loops with the dimensions' names, so they must not see the axes' ranges.
  repack_operands(builder);
  pack_inputs(builder);
  const Expr part = variable("the part", Type::i32);
  Block finish = prepare_outputs(builder, part);
  add_axes(builder);
  declare_staged(builder);

  StepWriter writer(builder);
  Block once;
  writer.write(plan.nesting.once, all_in(once));
  if (plan.tiling.flow.rounds) survey_rounds(builder, once);
  const Expr id = variable(names.fresh("item"), Type::i32);
  Block body;
  const GridItem item = find_item(builder, body, id);
  for (Store& result : builder.outputs[0].results)
    result.target = substitute(result.target, {{part->name, item.share.part}});
  const auto write_item = [&] { return writer.write_item(item); };
  Block work = plan.tiling.flow.rounds ? in_rounds(builder, write_item) : write_item();
  append(body, std::move(builder.operands));
  append(body, std::move(work));
  builder.launch.body = std::move(builder.shared);
  append(builder.launch.body, std::move(once));
  if (choice.adds_in_order) {
    // A block waits only for those with earlier tickets, which have started.
    const Expr ticket = variable(names.fresh("ticket"), Type::i32);
    const Expr next = call("take_ticket", Type::i32, {declare_counters(builder, 1, 0), item.count});
    append(builder.launch.body,
           {{Let{ticket->name, next}}, {Let{id->name, maximum(minimum(ticket, item.count - 1), 0)}}});
    append(builder.launch.body, std::move(body));
  } else {
    builder.launch.body.push_back({For{id, 0, item.count, 1, std::move(body), LoopKind::map, Level::grid_x}});
  }
  builder.host.push_back({std::move(builder.launch)});
  append(builder.host, std::move(finish));
  return std::move(builder.host);
}

}  // namespace warploom
