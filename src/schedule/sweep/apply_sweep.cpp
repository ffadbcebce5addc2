#include <fmt/format.h>

#include "ir/print.h"
#include "schedule/sweep/sweep_builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// Where each operand of one of the two forms is read, after any repacking.
std::vector<View> sources_of(SweepBuilder& builder, const TileForm& form, const std::vector<Fetch>& fetches) {
  std::vector<View> sources;
  for (std::size_t at = 0; at < fetches.size(); ++at) {
    const Operand& operand = form.operands[at];
    sources.push_back(fetches[at].packed ? repack(builder, form, operand, fetches[at], builder.schedule->values)
                                         : operand.source);
  }
  return sources;
}

/// Places a group that one tile covers.
void place_whole(SweepBuilder& builder, const Group& group, int extent, const Expr& axis) {
  check_count(builder, group[0].extent);
  const Expr fits = less_equal(group[0].extent, extent);
  if (as_integer(fits) != 1)
    builder.host.push_back({Check{fits, fmt::format("this kernel was compiled for {}", print(fits))}});
  place_group(builder.frame, group, {extent}, {0}, axis);
}

class SweepWriter {
 public:
  explicit SweepWriter(SweepBuilder& builder)
      : builder_(builder),
        schedule_(*builder.schedule),
        choice_(schedule_.choice),
        scores_(schedule_.form.scores),
        values_(schedule_.form.values),
        score_sources_(sources_of(builder, scores_, schedule_.score_fetches)),
        value_sources_(sources_of(builder, values_, schedule_.value_fetches)) {}

  void write() {
    const Expr id = variable(builder_.names->fresh("item"), Type::i32);
    Block body;
    find_rows(body, id);
    builder_.column = add_axis(builder_, scores_.sides[1][0].name, choice_.n);
    depth_ = add_axis(builder_, scores_.depth[0].name, choice_.k);
    if (!choice_.streams) place_whole(builder_, scores_.depth, choice_.k, depth_);
    if (schedule_.form.sweep.width) {
      builder_.width = add_axis(builder_, builder_.names->fresh("width"), choice_.width);
      place_whole(builder_, values_.sides[1], choice_.width, builder_.width);
    }
    for (const RowFold& fold : schedule_.form.sweep.folds) {
      const Type type = fold.total->type;
      builder_.totals.push_back(fold.factor ? declare_scores(builder_, body, "acc", type, builder_.width)
                                            : declare_tile(builder_, body, fmt::format("row_{}", name_of(fold.op)),
                                                           type, Space::registers, {builder_.row}));
      body.push_back({Map{{builder_.totals.back()}, identity_of(fold.op, type)}});
    }
    append(body, sweep());
    append(body, finish_sweep(builder_, tile_, tiles_, part_));
    builder_.launch.body = {{For{id, 0, work_, 1, std::move(body), LoopKind::map, Level::grid_x}}};
  }

 private:
  /// Numbers the work with the shares of a row innermost, then the rows, then the batches.
  void find_rows(Block& block, const Expr& id) {
    const Group& rows = scores_.sides[0];
    const Boxes ones(scores_.batch.size(), 1);
    const Counts batches = count_tiles(builder_, scores_.batch, ones, "batches");
    const Counts row_tiles = count_tiles(builder_, rows, schedule_.row_boxes, "tiles");
    tiles_ = host_count(builder_, "tiles", cast(Type::i64, row_tiles.all) * batches.all);
    work_ = host_count(builder_, "work", cast(Type::i64, tiles_) * choice_.split);
    builder_.facts.ranges[id->name] = {0, range_of(work_, builder_.facts.ranges).high};
    const int blocks = builder_.facts.target->multiprocessors;
    builder_.launch.grid[0] = choice_.first.reads_shared ? minimum(work_, blocks) : work_;
    Expr place = id;
    // Under a mask, rows differ in length. The longest go first, and every other round runs backwards.
    if (choice_.first.reads_shared && as_integer(support_of(schedule_.form.sweep)) != 1) {
      const Expr start = name_value(builder_, block, "round_start", udiv(id, blocks) * blocks);
      const Expr turns = both(equal(umod(udiv(id, blocks), 2), 1), less_equal(start + blocks, work_));
      place = name_value(builder_, block, "place", select(turns, start + (blocks - 1 - umod(id, blocks)), id));
    }
    tile_ = name_value(builder_, block, "tile", udiv(place, choice_.split));
    part_ = name_value(builder_, block, "part", umod(place, choice_.split));
    place_group(builder_.frame, scores_.batch, ones,
                origins_of(builder_, block, scores_.batch, ones, batches, udiv(tile_, row_tiles.all)), 0);
    const Expr which = name_value(builder_, block, "row", maximum(row_tiles.all - 1 - umod(tile_, row_tiles.all), 0));
    const std::vector<Expr> origins = origins_of(builder_, block, rows, schedule_.row_boxes, row_tiles, which);
    builder_.row = add_axis(builder_, rows[0].name, choice_.m);
    for (std::size_t at = 0; at < rows.size(); ++at)
      builder_.rows[rows[at].name] = {origins[at], origins[at] + (schedule_.row_boxes[at] - 1)};
    place_group(builder_.frame, rows, schedule_.row_boxes, origins, builder_.row);
  }

  /// The steps that this block takes: its share of those in which the mask leaves anything.
  For steps_of(Block& block) {
    check_count(builder_, scores_.sides[1][0].extent);
    const auto [begin, end] = columns_where(support_of(schedule_.form.sweep), builder_.rows, scores_, builder_.facts);
    const auto step = [&](const char* stem, const Expr& value) {
      Substitution batch;
      for (const FormIndex& index : scores_.batch) batch[index.name] = builder_.frame.indices.at(index.name);
      return name_value(builder_, block, stem, cast(Type::i32, substitute(value, batch)));
    };
    For loop = {variable(builder_.names->fresh("step"), Type::i32), step("first_step", udiv(begin, choice_.n)),
                step("end_step", ceil_div(end, choice_.n)), 1};
    if (choice_.split > 1) {
      const Expr count = cast(Type::i64, step("steps", maximum(loop.end - loop.begin, 0)));
      loop.end = step("own_end", loop.begin + udiv(count * (part_ + 1), choice_.split));
      loop.begin = step("own_first", loop.begin + udiv(count * part_, choice_.split));
    }
    builder_.facts.ranges[loop.index->name] = range_of(loop, builder_.facts.ranges);
    return loop;
  }

  Stmt fill(const Expr& tile, const TileForm& form, const View& source, const Frame& frame, Engine engine, int depth) {
    const Buffer& array = builder_.facts.buffers.at(source.element->name);
    return {Copy{.target = {tile},
                 .source = operand_view(source, array, form, frame, builder_.facts.ranges),
                 .engine = engine,
                 .depth = depth,
                 .ahead = depth > 1}};
  }

  /// Declares the scores' shared tiles in `outside`, and fills there those that every step reads.
  /// Returns the copies of one step along the depth.
  Block stage_scores(Block& outside, const Frame& frame) {
    Block copies;
    for (std::size_t at = 0; at < score_sources_.size(); ++at) {
      const Operand& operand = scores_.operands[at];
      const Engine engine = schedule_.score_fetches[at].engine;
      staged_.push_back(declare_tile(builder_, outside, operand.name + "_tile", scores_.type, Space::shared,
                                     {operand.side == 0 ? builder_.row : builder_.column, depth_}));
      if (operand.side == 1 || choice_.streams) {
        copies.push_back(fill(staged_[at], scores_, score_sources_[at], frame, engine, choice_.stages));
      } else {
        outside.push_back(fill(staged_[at], scores_, score_sources_[at], frame,
                               engine == Engine::bulk ? engine : Engine::registers, choice_.row_stages));
      }
    }
    return copies;
  }

  /// Computes a tile of each score. `beside` are copies that go with those of a single step along the depth.
  Held compute_scores(Block& outside, Block& block, Block beside) {
    Frame frame = builder_.frame;
    For loop = {variable(builder_.names->fresh("depth_step"), Type::i32), 0, 1, 1};
    if (choice_.streams) {
      const Counts steps = count_tiles(builder_, scores_.depth, schedule_.depth_boxes, "steps");
      loop.end = steps.all;
      builder_.facts.ranges[loop.index->name] = range_of(loop, builder_.facts.ranges);
      place_group(frame, scores_.depth, schedule_.depth_boxes,
                  origins_of(builder_, loop.body, scores_.depth, schedule_.depth_boxes, steps, loop.index), depth_);
    }
    Block& inner = choice_.streams ? loop.body : block;
    append(inner, stage_scores(outside, frame));
    append(block, std::move(beside));
    Held scores;
    for (const FormProduct& product : scores_.products) {
      const Expr sums = declare_scores(builder_, block, "scores", product.sum->type, builder_.column);
      block.push_back({Map{{sums}, constant(sums->type, 0)}});
      append(inner, multiply(builder_, choice_.first, sums, staged_[product.operands[0]], staged_[product.operands[1]],
                             false));
      scores.emplace_back(product.sum, sums);
    }
    if (choice_.streams) block.push_back({std::move(loop)});
    return scores;
  }

  Block sweep() {
    Block block;
    For loop = steps_of(block);
    const Expr first = name_value(builder_, loop.body, builder_.column->name + "0", loop.index * choice_.n);
    place_group(builder_.frame, scores_.sides[1], {choice_.n}, {first}, builder_.column);
    Block value_copies;
    std::vector<Expr> factors;
    for (std::size_t at = 0; at < value_sources_.size(); ++at) {
      factors.push_back(declare_tile(builder_, block, values_.operands[at].name + "_tile", values_.type, Space::shared,
                                     {builder_.width, builder_.column}));
      value_copies.push_back(fill(factors[at], values_, value_sources_[at], builder_.frame,
                                  schedule_.value_fetches[at].engine, choice_.stages));
    }
    // A producer refills each tile as soon as it is free. Without one, copies that stand together share a barrier.
    const bool has_producer = choice_.first.reads_shared;
    const Held scores = compute_scores(block, loop.body, has_producer ? Block() : value_copies);
    FoldStep step = fold_scores(builder_, scores, first);
    append(block, std::move(step.before));
    append(loop.body, std::move(step.fold));
    if (has_producer) append(loop.body, std::move(value_copies));
    for (std::size_t at = 0; at < step.terms.size(); ++at) {
      Expr terms = step.terms[at];
      if (!terms) continue;
      if (choice_.through_shared) {
        terms =
            declare_tile(builder_, block, "terms_tile", terms->type, Space::shared, {builder_.row, builder_.column});
        loop.body.push_back({Copy{{terms}, {step.terms[at]}}});
      }
      append(loop.body, multiply(builder_, choice_.second, builder_.totals[at], terms,
                                 factors[schedule_.form.factors[at]], !choice_.through_shared));
    }
    block.push_back({Note{"Sweep the columns."}});
    block.push_back({std::move(loop)});
    return block;
  }

  SweepBuilder& builder_;
  const SweepSchedule& schedule_;
  const SweepChoice& choice_;
  const TileForm& scores_;
  const TileForm& values_;
  std::vector<View> score_sources_;
  std::vector<View> value_sources_;
  std::vector<Expr> staged_;  ///< By operand of the scores.
  Expr depth_;
  Expr work_;
  Expr tiles_;
  Expr tile_;
  Expr part_;
};

}  // namespace

Block apply_sweep(const SweepSchedule& schedule, const Facts& facts, const std::string& name, Names& names) {
  SweepBuilder builder = {{.facts = facts, .names = &names}, &schedule};
  builder.launch = {.name = name,
                    .block = {schedule.choice.warps * facts.target->lanes, 1, 1},
                    .resident = 1,
                    .dependent = schedule.dependent};
  SweepWriter(builder).write();
  builder.host.push_back({std::move(builder.launch)});
  return std::move(builder.host);
}

}  // namespace warploom
