#include <algorithm>

#include "schedule/sweep/sweep_builder.h"

namespace warploom {
namespace {

/// Stores one result: a vector, or the chunk of the width that `at_chunk` selects and `axis` runs over.
Block store_result(SweepBuilder& builder, const Store& result, const Expr& axis, const Substitution& at_chunk) {
  const SweepSchedule& schedule = *builder.schedule;
  const SweepForm& form = schedule.form;
  Held held;
  for (std::size_t at = 0; at < builder.totals.size(); ++at)
    held.emplace_back(form.sweep.folds[at].total, builder.totals[at]);
  const Expr inside = axis ? clip_of({form.values.sides.data(), &form.values.sides[1]}, builder.frame)
                           : clip_of({form.values.sides.data()}, builder.frame);
  const Expr value = substitute(in_tiles(builder, result.value, held, inside), at_chunk);
  const std::string& name = result.target->name;
  Block block;
  const Expr out = axis ? declare_scores(builder, block, name + "_out", value->type, axis)
                        : declare_tile(builder, block, name + "_out", value->type, Space::registers, {builder.row});
  block.push_back({Map{{out}, value}});
  const bool is_bulk = axis && schedule.bulk_stores;
  View from = {out};
  if (is_bulk) {
    from = {declare_tile(builder, block, name + "_tile", out->type, Space::shared, out->args)};
    block.push_back(
        {Copy{.target = from, .source = {out}, .depth = schedule.choice.chunk < schedule.choice.width ? 2 : 1}});
  }
  const View view = point_view(result.target, form.values, builder.frame, builder.facts.ranges);
  block.push_back({Copy{{substitute(view.element, at_chunk), substitute(view.where, at_chunk)},
                        from,
                        is_bulk ? Engine::bulk : Engine::registers}});
  return block;
}

Block store_results(SweepBuilder& builder) {
  const SweepForm& form = builder.schedule->form;
  const SweepChoice& choice = builder.schedule->choice;
  Block block = {{Note{"The results."}}};
  for (const Store& result : form.sweep.results) {
    if (!mentions(result.target, form.values.sides[1])) append(block, store_result(builder, result, {}, {}));
  }
  if (!builder.width) return block;
  const Expr axis = add_axis(builder, builder.names->fresh("column"), choice.chunk);
  append(block, repeat(builder, "chunk", choice.width / choice.chunk, [&](const Expr& index) {
           Block chunk;
           for (const Store& result : form.values.results)
             append(chunk, store_result(builder, result, axis, {{builder.width->name, index * choice.chunk + axis}}));
           return chunk;
         }));
  return block;
}

/// Folds one block's `shares` into the totals, whose leaders are final already.
Block merge_share(SweepBuilder& builder, const std::vector<View>& shares, bool leaders) {
  const std::vector<RowFold>& folds = builder.schedule->form.sweep.folds;
  Block block;
  std::vector<Expr> held(folds.size());
  const auto read = [&](std::size_t at) {
    const Expr& total = builder.totals[at];
    if (held[at]) return held[at];
    held[at] = declare_tile(builder, block, "share", total->type, Space::registers, total->args);
    block.push_back({Copy{{held[at]}, shares[at]}});
    return held[at];
  };
  for (std::size_t at = 0; at < folds.size(); ++at) {
    const RowFold& fold = folds[at];
    if ((fold.following == Following::none) != leaders) continue;
    Expr value = read(at);
    const Expr& top = builder.totals[fold.leader];
    if (fold.following == Following::rescaled) value = value * decay_of(folds[fold.leader], read(fold.leader), top);
    if (fold.following == Following::restarted)
      value = select(has_stayed(read(fold.leader), top), value, identity_of(fold.op, value->type));
    block.push_back({Map{{builder.totals[at]}, value, fold.op}});
  }
  return block;
}

}  // namespace

Block finish_sweep(SweepBuilder& builder, const Expr& tile, const Expr& tiles, const Expr& part) {
  const SweepForm& form = builder.schedule->form;
  const SweepChoice& choice = builder.schedule->choice;
  if (choice.split == 1) return store_results(builder);
  const Expr other = variable(builder.names->fresh("other"), Type::i32);
  builder.facts.ranges[other->name] = {0, choice.split - 1};
  Block block = {{Note{"Publish this block's share of the totals."}}};
  Block gather = {{Note{"The last block to arrive merges the shares, always in the same order."}}};
  std::vector<View> shares;
  for (std::size_t at = 0; at < builder.totals.size(); ++at) {
    const Expr& total = builder.totals[at];
    const RowFold& fold = form.sweep.folds[at];
    std::vector<Expr> shape = {tiles, choice.split, choice.m};
    std::vector<Expr> subscripts = {tile, other, builder.row};
    if (fold.factor) {
      shape.emplace_back(choice.width);
      subscripts.push_back(builder.width);
    }
    const Buffer& workspace = declare_workspace(builder, total->name + "_shares", total->type, shape);
    shares.push_back(
        {load(workspace.name, total->type, subscripts), clip_of({form.scores.sides.data()}, builder.frame)});
    block.push_back({Copy{{substitute(shares[at].element, {{other->name, part}}), shares[at].where}, {total}}});
    gather.push_back({Map{{total}, identity_of(fold.op, total->type)}});
  }
  for (const bool leaders : {true, false}) {
    Block merge = merge_share(builder, shares, leaders);
    if (!merge.empty()) gather.push_back({For{other, 0, choice.split, 1, std::move(merge)}});
  }
  append(gather, store_results(builder));
  block.push_back({Arrival{declare_counters(builder, tiles, tile), choice.split, std::move(gather)}});
  return block;
}

}  // namespace warploom
