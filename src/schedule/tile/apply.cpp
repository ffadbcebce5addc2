#include "common/facts.h"
#include "schedule/tile/builder.h"
#include "schedule/tile/detours.h"
#include "schedule/tile/row_classes.h"

namespace warploom {
namespace {

/// Appends the copy that fills an operand's shared tile for this step, and returns the tile's element.
Expr stage(TileBuilder& builder, Block& outside, For& loop, const DepthStep& step, std::size_t at, const View& source) {
  const TileSchedule& schedule = *builder.schedule;
  const Operand& operand = schedule.form.operands[at];
  const Fetch& fetch = schedule.fetches[at];
  const TileForm form = fetch.computed ? staged_form(schedule.form, operand) : schedule.form;
  Frame frame = step.frame;
  Expr axis = step.axis;
  if (fetch.computed && operand.packing > 1) {
    const int extent = schedule.choice.k / operand.packing;
    axis = add_axis(builder, builder.names->fresh("pack"), extent);
    place_group(frame, form.depth, {extent}, {loop.index * extent}, axis);
  }
  const std::size_t along = side_of(schedule.choice, operand.side);
  const Type type = fetch.computed ? operand.raw->type : form.type;
  Expr tile =
      declare_tile(builder, outside, operand.name + "_tile", type, Space::shared, {builder.axes.at(along), axis});
  const Buffer& array = builder.facts.buffers.at(source.element->name);
  const bool is_streamed = schedule.evicts_first.at(along);
  loop.body.push_back({Copy{.target = {tile},
                            .source = operand_view(source, array, form, frame, builder.facts.ranges),
                            .engine = fetch.engine,
                            .depth = schedule.choice.stages,
                            .ahead = true,
                            .multicast = sharers_of(schedule.choice, along),
                            .once = is_streamed,
                            .prefetch = is_streamed ? schedule.prefetch : 0}});
  return tile;
}

/// Runs over this block's share of the depth: stages each operand's tile, and multiplies.
Block main_loop(TileBuilder& builder, const std::vector<View>& sources, const TileWork& work) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  Block block;
  const Expr head = schedule.classes ? count_head(builder, block, sources) : Expr();
  block.push_back({Note{"The main loop."}});
  For loop = {variable(builder.names->fresh("step"), Type::i32), work.share.first_step, work.share.end_step, 1};
  builder.facts.ranges[loop.index->name] = range_of(loop, builder.facts.ranges);
  DepthStep step = {builder.frame, add_axis(builder, form.depth[0].name, schedule.choice.k)};
  std::vector<Expr> origins = origins_of(builder, loop.body, form.depth, schedule.depth_boxes, work.steps, loop.index);
  // A class's map starts after its head, so lowering must see that no step starts before that.
  if (head) origins[0] = name_value(builder, loop.body, "aligned", maximum(origins[0], 0)) + head;
  place_group(step.frame, form.depth, schedule.depth_boxes, origins, step.axis);
  for (std::size_t at = 0; at < sources.size(); ++at)
    step.tiles.push_back(stage(builder, block, loop, step, at, sources[at]));
  Products products = build_products(builder, step);
  append(loop.body, std::move(products.step));
  append(block, std::move(products.before));
  block.push_back({std::move(loop)});
  append(block, std::move(products.after));
  if (head) append(block, add_head(builder, sources, head, work.share));
  return block;
}

/// A tile's sums, from zero to its results. `clips` stand in for the frame's own where results are stored.
Block sum_tile(TileBuilder& builder, const std::vector<View>& sources, const TileWork& work,
               const std::map<std::string, Expr>& clips) {
  Block block;
  for (const FormProduct& product : builder.schedule->form.products) {
    builder.accumulators.push_back(
        declare_tile(builder, block, "acc", product.sum->type, Space::registers, {builder.axes[0], builder.axes[1]}));
    block.push_back({Map{{builder.accumulators.back()}, constant(product.sum->type, 0)}});
  }
  Block loop = main_loop(builder, sources, work);
  append(loop, recompute_spoilt_sums(builder, work));
  for (const auto& [index, clip] : clips) builder.frame.clips[index] = clip;
  Epilogue epilogue = build_epilogue(builder, work.share);
  append(block, std::move(epilogue.before));
  append(block, std::move(loop));
  append(block, std::move(epilogue.after));
  return work.share.exists ? Block{{If{work.share.exists, std::move(block)}}} : block;
}

/// A tile is summed once for each segment that reaches into it, in order, so segments may lie anyhow.
Block sum_segments(TileBuilder& builder, const std::vector<View>& sources, const TileWork& work) {
  const TileForm& form = builder.schedule->form;
  const std::string& rows = form.sides.at(form.segments->side)[0].name;
  const TilePlace place = builder.frame.places.at(rows);
  For loop = {variable(builder.names->fresh("segment"), Type::i32), 0,
              host_count(builder, "segments", form.batch[0].extent), 1};
  builder.facts.ranges[loop.index->name] = range_of(loop, builder.facts.ranges);
  place_group(builder.frame, form.batch, {1}, {loop.index}, 0);
  const auto bound = [&](const char* stem, const Expr& value) {
    const Expr inside = minimum(maximum(value, place.origin), place.origin + place.box);
    return name_value(builder, loop.body, stem, cast(Type::i32, inside));
  };
  const Expr begin = bound("first_row", substitute(form.segments->begin, builder.frame.indices));
  const Expr end = bound("end_row", substitute(form.segments->end, builder.frame.indices));
  const Expr row = builder.frame.indices.at(rows);
  loop.body.push_back(
      {If{less(begin, end), sum_tile(builder, sources, work, {{rows, both(less_equal(begin, row), less(row, end))}})}});
  return {{std::move(loop)}};
}

View source_for(TileBuilder& builder, std::size_t at) {
  const TileSchedule& schedule = *builder.schedule;
  const Operand& operand = schedule.form.operands[at];
  const Fetch& fetch = schedule.fetches[at];
  if (fetch.packed) return repack(builder, schedule.form, operand, fetch, schedule.values);
  return fetch.computed ? staged_form(schedule.form, operand).operands[0].source : operand.source;
}

}  // namespace

Block apply_tiles(const TileSchedule& chosen, const Facts& facts, const std::string& name, Names& names) {
  TileSchedule schedule = chosen;
  const TileChoice& choice = schedule.choice;
  TileBuilder builder = {{.facts = facts, .names = &names}, &schedule};
  builder.launch = {.name = name,
                    .block = {choice.teams * choice.warps[0] * choice.warps[1] * facts.target->lanes, 1, 1},
                    .cluster = cluster_size(choice),
                    .resident = choice.resident,
                    .dependent = schedule.dependent,
                    .teams = choice.teams};
  for (const Expr& premise : schedule.form.premises) builder.host.push_back(assumption(premise));
  std::vector<View> sources;
  for (std::size_t at = 0; at < schedule.fetches.size(); ++at) sources.push_back(source_for(builder, at));

  const Expr id = variable(names.fresh("item"), Type::i32);
  Block body;
  TileWork work = find_work(builder, body, id);
  Block finish;
  if (choice.finishes_apart) {
    schedule.form.results = results_in_workspace(builder, chosen.form, work.share.part, choice.split_k);
    finish = finish_apart(builder, chosen.form, schedule.form.results, choice.split_k, schedule.values);
    work.share.count = 1;
  }
  append(body, schedule.form.segments ? sum_segments(builder, sources, work) : sum_tile(builder, sources, work, {}));

  builder.launch.grid[0] = schedule.persistent ? minimum(work.count, work.blocks) : work.count;
  builder.launch.body = {{For{id, 0, work.count, 1, std::move(body), LoopKind::map, Level::grid_x}}};
  builder.host.push_back({std::move(builder.launch)});
  append(builder.host, std::move(finish));
  return std::move(builder.host);
}

}  // namespace warploom
