#include <algorithm>

#include "common/facts.h"
#include "ir/sorts.h"
#include "schedule/nest/costs.h"
#include "schedule/patch/patch.h"
#include "schedule/patch/slices.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/joining.h"
#include "schedule/restructure/passes.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// In statements. One block gets through so much of a step in the time of the launches that would else share it out.
constexpr double work_of_a_step = 32768;
constexpr double work_of_a_product_launch = 100000;
/// Shared memory that is left for padding and for combining partial results.
constexpr std::int64_t spare_shared_bytes = 8192;
/// In elements. A larger input takes more from the blocks that fit together than its early arrival gains.
constexpr std::int64_t largest_input_read_once = 1024;
constexpr std::int64_t steps_staged_together = 16;

bool is_loop_of_steps(const For& loop) {
  return loop.kind == LoopKind::sequential &&
         any_loop(loop.body, [](const For& inner) { return inner.kind != LoopKind::sequential; });
}

bool has_product(const Block& block) {
  return any_statement(block, [](const Stmt& stmt) { return as<For>(stmt) != nullptr && is_matrix_product(stmt); });
}

bool is_plain_nest(const Stmt& stmt) {
  return as<For>(stmt) != nullptr && !has_binding(stmt) && !any_statement({stmt}, [](const Stmt& inner) {
           const auto* call = as<Call>(inner);
           const bool is_placed = as<Decl>(inner) != nullptr && as<Decl>(inner)->buffer.space == Space::shared;
           return is_placed || as<Check>(inner) != nullptr || match_sort(inner) ||
                  (call != nullptr && call->call->name != "report_fault");
         });
}

/// Gives each point of some nests its own copies of the slices that it works on.
class ChipPlacer {
 public:
  /// `local` holds the workspace that nothing else uses.
  ChipPlacer(const JoinedNests& joined, std::size_t depth, const std::set<std::string>& local, Restructuring& context)
      : maps_(joined.maps.begin(), joined.maps.begin() + static_cast<std::ptrdiff_t>(depth)),
        body_(over_all({joined.maps.begin() + static_cast<std::ptrdiff_t>(depth), joined.maps.end()}, joined.body)),
        local_(local),
        context_(context),
        room_(context.facts.target->shared_bytes - spare_shared_bytes) {
    measure_steps(body_, 1, with_typical_indices(body_, context.values));
    // A team also takes the maps that are not its point's.
    const std::vector<Index> inner(joined.maps.begin() + static_cast<std::ptrdiff_t>(depth), joined.maps.end());
    work_ *= static_cast<double>(context.value_of(size_of(inner)).value_or(1));
  }

  std::set<std::string> sizes;  ///< That the shapes of the copies depend on.

  /// False if there is nothing to keep, or a private array does not fit.
  bool keep_states() {
    bool fits = true;
    body_ = rewrite(body_, [&](Stmt stmt) -> Block {
      auto* decl = as<Decl>(stmt);
      if (decl == nullptr || decl->buffer.shape.empty()) return {std::move(stmt)};
      const std::int64_t size = context_.value_of(span_of(decl->buffer)).value_or(small_limit);
      fits = fits && (room_ -= size * bytes_of(decl->buffer.type)) >= 0;
      if (fits) std::ranges::transform(decl->buffer.shape, decl->buffer.shape.begin(), [&](auto& e) { return fix(e); });
      return {std::move(stmt)};
    });
    for (const PointSlice& slice : slices_of(effects_of(body_).writes)) {
      const auto is_own = [&](const Index& map) { return std::ranges::count(slice.fixed, variable(map.name)) > 0; };
      const std::string& name = slice.array.name;
      if (!local_.contains(name) && !read_in_order_.contains(name)) continue;
      if (std::ranges::all_of(maps_, is_own) && keep(slice, true)) kept_.push_back(slice);
    }
    return fits && (!kept_.empty() || !sizes.empty());
  }

  /// Whether neighbouring points lie side by side in what they keep, so that a team could not copy it well.
  bool lies_across_points() const {
    std::int64_t across = 0;
    for (const PointSlice& slice : kept_) {
      const auto axis = unit_axis(slice.array);
      if (!local_.contains(slice.array.name) && axis && slice.fixed[*axis] && !as_integer(slice.fixed[*axis]))
        across += *slice.size(context_.values);
    }
    // A few totals beside a large state do not decide.
    return across > 0 && 8 * across >= kept_elements();
  }

  /// For a team, which would else wait for memory at each step. False if an input that each step reads is left there.
  bool keep_inputs() {
    const auto wish = switch_setting(context_.settings, "stage");
    const Effects effects = effects_of(body_);
    std::set<std::string> inputs;
    std::ranges::set_difference(read_in_order_, effects.writes, std::inserter(inputs, inputs.end()));
    bool keeps_reused = true;
    for (const PointSlice& slice : slices_of(inputs)) {
      const bool is_reused = any_loop(body_, [&](const For& loop) {
        const auto ignores_it = [&](const Expr& node) {
          return node->name == slice.array.name && !mentions(node, loop.index->name) && !slice.axes.empty() &&
                 std::ranges::none_of(node->args, has_load);
        };
        return any_node(loop.body, ignores_it);
      });
      const bool is_wanted =
          is_reused || wish.value_or(slice.size(context_.values).value_or(small_limit) <= largest_input_read_once);
      keeps_reused = ((is_wanted && keep(slice, false)) || !is_reused) && keeps_reused;
    }
    for (Stmt& stmt : body_) {
      if (as<For>(stmt) != nullptr && is_loop_of_steps(*as<For>(stmt)) && wish != false) stage_steps(stmt, inputs);
    }
    return keeps_reused;
  }

  /// The arrays that the point declares itself.
  void keep_temporaries() {
    for (Stmt& stmt : body_) {
      auto* decl = as<Decl>(stmt);
      if (decl != nullptr && !decl->buffer.shape.empty()) decl->buffer.space = Space::shared;
    }
  }

  bool is_worth_a_team(bool had_product) const {
    const double points = static_cast<double>(context_.value_of(size_of(maps_)).value_or(1));
    const double waves = points / context_.facts.target->multiprocessors;
    if (had_product) return std::max(waves, 1.0) * work_ <= work_of_a_product_launch;
    return work_ <= work_of_a_step || (waves >= 1 && work_ <= 16 * static_cast<double>(kept_elements()));
  }

  Stmt nest(const Ranges& ranges, const SourceSpan& span) const {
    Block body = before_;
    append(body, body_);
    append(body, after_);
    Stmt result = maps_.empty() ? as_own_nest({}, body, span, context_.names) : over_all(maps_, body).front();
    as<For>(result)->body = simplify(as<For>(result)->body, ranges);
    result.span = span;
    return result;
  }

 private:
  /// `copies` counts the iterations of the parallel loops around the block, which all take each step.
  void measure_steps(const Block& block, double copies, const Integers& values) {
    for (const Stmt& stmt : block) {
      const auto* loop = as<For>(stmt);
      const bool is_in_order = loop != nullptr && loop->kind == LoopKind::sequential;
      if (is_in_order) {
        read_in_order_.merge(effects_of(stmt).reads);
        work_ = std::max(work_, copies * work_in(loop->body, values));
      }
      const std::int64_t trips = loop != nullptr && !is_in_order ? estimate(trip_count(*loop), values) : 1;
      for (const Block* inner : blocks_of(stmt)) measure_steps(*inner, copies * static_cast<double>(trips), values);
    }
  }

  Expr fix(const Expr& extent) {
    visit(extent, [&](const Expr& node) {
      if (node->op == Op::variable) sizes.insert(node->name);
    });
    return constant(Type::i64, *context_.value_of(extent));
  }

  std::int64_t kept_elements() const {
    std::int64_t elements = 0;
    for (const PointSlice& slice : kept_) elements += *slice.size(context_.values);
    return elements;
  }

  /// The smallest first.
  std::vector<PointSlice> slices_of(const std::set<std::string>& arrays) const {
    std::vector<PointSlice> slices;
    for (const std::string& name : arrays) {
      const auto array = context_.facts.buffers.find(name);
      if (array == context_.facts.buffers.end() || !mentions(body_, name)) continue;
      slices.push_back(slice_of(body_, array->second, maps_, context_.facts.ranges));
    }
    std::ranges::stable_sort(slices, {},
                             [&](auto& slice) { return slice.size(context_.values).value_or(small_limit); });
    return slices;
  }

  /// Declares a copy of the slice, and returns loops over it and their indices.
  Buffer copy_of(const PointSlice& slice, std::vector<Index>& loops, std::vector<Expr>& subscripts) {
    Buffer copy = {context_.names.fresh(slice.array.name + "_kept"), slice.array.type, {}, Space::shared};
    for (const std::size_t axis : slice.axes) {
      copy.shape.push_back(fix(slice.array.shape[axis]));
      subscripts.push_back(context_.fresh("e"));
      loops.push_back({subscripts.back()->name, copy.shape.back()});
    }
    return copy;
  }

  bool take_room(const PointSlice& slice) {
    const std::int64_t bytes = slice.size(context_.values).value_or(small_limit) * bytes_of(slice.array.type);
    const auto padded =
        slice.axes.size() < 2 ? bytes : bytes + bytes / *context_.value_of(slice.array.shape[slice.axes.back()]) * 3;
    if (bytes >= small_limit || padded > room_) return false;
    room_ -= padded;
    return true;
  }

  bool keep(const PointSlice& slice, bool is_written) {
    if (!slice.size(context_.values) || !take_room(slice)) return false;
    std::vector<Index> loops;
    std::vector<Expr> subscripts;
    const Buffer copy = copy_of(slice, loops, subscripts);
    body_ = map_accesses(body_, slice.array.name,
                         [&](const Expr& element) { return load(copy.name, copy.type, slice.subscripts_of(element)); });
    before_.push_back({Decl{copy}});
    if (local_.contains(slice.array.name)) return true;
    const Expr own = load(copy.name, copy.type, subscripts);
    const Stmt& first =
        *std::ranges::find_if(body_, [&](const Stmt& stmt) { return mentions(Block{stmt}, copy.name); });
    Buffer unfixed = copy;
    unfixed.shape = slice.subscripts_of(load(copy.name, copy.type, slice.array.shape));
    if (!overwrites(first, unfixed) || effects_of(first).reads.contains(copy.name))
      append(before_, over_all(loops, {assign(own, slice.element(subscripts))}));
    if (is_written) append(after_, over_all(loops, {assign(slice.element(subscripts), own)}));
    return true;
  }

  /// Copies in several steps' inputs at once, so that a step seldom waits for memory.
  void stage_steps(Stmt& stmt, const std::set<std::string>& inputs) {
    For steps = *as<For>(stmt);
    const Expr trips = trip_count(steps, context_.facts.ranges);
    if (context_.value_of(trips).value_or(0) < 4 * steps_staged_together || !as_integer(steps.step) ||
        std::abs(steps.step->integer) != 1) {
      return;
    }
    const Expr start = context_.fresh("start");
    const Expr nth = context_.fresh("nth");
    const Expr count = minimum(trips - start, steps_staged_together);
    const Expr index = steps.begin + (start + nth) * steps.step;
    Block staging;
    for (const std::string& name : inputs) {
      if (!context_.facts.buffers.contains(name) || !mentions(steps.body, name)) continue;
      const Buffer& array = context_.facts.buffers.at(name);
      std::vector<Index> fixed = maps_;
      // A step's subscript is inside its axis if the loop ends with that axis, or comes down from its end.
      const Expr extent = steps.step->integer > 0 ? steps.end : steps.begin + 1;
      if (range_of(steps, context_.facts.ranges).low < 0) return;
      fixed.push_back({steps.index->name, extent});
      const PointSlice slice = slice_of(steps.body, array, fixed, context_.facts.ranges);
      const std::int64_t bytes = slice.size(context_.values).value_or(small_limit) * bytes_of(array.type);
      if (std::ranges::count(slice.fixed, steps.index) == 0 || bytes * 2 * steps_staged_together > room_ ||
          slice.size(context_.values) > 2 * kept_elements() || slice.axes.size() > 1) {
        continue;
      }
      room_ -= bytes * 2 * steps_staged_together;
      std::vector<Index> loops = {{nth->name, constant(Type::i64, steps_staged_together)}};
      std::vector<Expr> subscripts = {nth};
      Buffer copy = copy_of(slice, loops, subscripts);
      copy.shape.insert(copy.shape.begin(), loops[0].extent);
      const Expr clamped = steps.begin + minimum(start + nth, trips - 1) * steps.step;
      const Expr source = slice.element({subscripts.begin() + 1, subscripts.end()});
      before_.push_back({Decl{copy}});
      append(staging, over_all(loops, {assign(load(copy.name, copy.type, subscripts),
                                              substitute(source, {{steps.index->name, clamped}}))}));
      steps.body = map_accesses(steps.body, name, [&](const Expr& element) {
        std::vector<Expr> within = slice.subscripts_of(element);
        within.insert(within.begin(), nth);
        return load(copy.name, copy.type, within);
      });
    }
    if (staging.empty()) return;
    const auto in_order = [&](For loop) {
      loop.kind = LoopKind::sequential;
      loop.reason = steps.reason;
      return Stmt{std::move(loop), stmt.span};
    };
    staging.push_back(in_order(loop_over(nth, 0, count, 1, substitute(steps.body, {{steps.index->name, index}}))));
    stmt = in_order(loop_over(start, 0, trips, steps_staged_together, std::move(staging)));
  }

  std::vector<Index> maps_;
  Block body_;
  const std::set<std::string>& local_;
  Restructuring& context_;
  std::int64_t room_;
  std::set<std::string> read_in_order_;
  double work_ = 0;  ///< Of the largest step.
  std::vector<PointSlice> kept_;
  Block before_;
  Block after_;
};

/// Looks for runs of the host's statements that can become one nest on chip.
class ChipFinder {
 public:
  ChipFinder(Block host, Restructuring& context) : host_(std::move(host)), context_(context) {}

  Block run() {
    for (std::size_t position = 0; position < host_.size(); ++position) {
      if (as<For>(host_[position]) == nullptr) continue;
      const bool has_steps = any_loop({host_[position]}, is_loop_of_steps);
      if ((!has_steps && !is_copied_back(position)) || !is_plain_nest(host_[position])) continue;
      const Stretch own = {position, position + (has_steps ? 1 : 2)};
      Stretch wide = has_steps ? with_neighbours(own) : own;
      // A neighbour that sums over the points would leave them all to one team.
      if (wide.end > own.end && has_points(own) && !has_points(wide)) wide.end = own.end;
      if (!try_stretch(wide, position) && wide.end - wide.first > 1 && has_steps) try_stretch(own, position);
    }
    return std::move(host_);
  }

 private:
  /// Whether the nest fills a temporary, which the next one copies over what the first has read.
  bool is_copied_back(std::size_t position) const {
    if (position + 1 == host_.size() || as<For>(host_[position + 1]) == nullptr) return false;
    const Stmt& first = host_[position];
    const Stmt& second = host_[position + 1];
    const auto is_map = [](const For* loop) { return loop->kind == LoopKind::map; };
    const std::vector<const For*> loops = perfect_nest(second);
    return std::ranges::all_of(loops, is_map) && !has_loop(loops.back()->body) && is_plain_nest(second) &&
           meet(arrays_written_by(first), effects_of(second).reads) &&
           meet(effects_of(first).reads, arrays_written_by(second));
  }

  bool has_points(const Stretch& stretch) const {
    Block nests;
    for (std::size_t position = stretch.first; position < stretch.end; ++position) {
      if (as<Decl>(host_[position]) == nullptr) nests.push_back(host_[position]);
    }
    Restructuring trial = context_;
    return !join_nests(nests, trial).maps.empty();
  }

  /// Adds the nests beside it that set its states or read them at the end.
  Stretch with_neighbours(Stretch stretch) const {
    const std::set<std::string> states = arrays_written_by(host_[stretch.first]);
    const auto belongs = [&](const Stmt& stmt) {
      return is_plain_nest(stmt) && meet(names_in(stmt), states) && !has_product({stmt});
    };
    for (std::size_t before = stretch.first; before-- > 0;) {
      if (belongs(host_[before])) {
        stretch.first = before;
      } else if (as<Decl>(host_[before]) == nullptr) {
        break;
      }
    }
    for (std::size_t after = stretch.end; after < host_.size(); ++after) {
      if (belongs(host_[after])) {
        stretch.end = after + 1;
      } else if (as<Decl>(host_[after]) == nullptr) {
        break;
      }
    }
    return stretch;
  }

  /// On success, `position` is that of the last new statement.
  bool try_stretch(const Stretch& stretch, std::size_t& position) {
    const auto at = [&](std::size_t place) { return host_.begin() + static_cast<std::ptrdiff_t>(place); };
    Block before(host_.begin(), at(stretch.first));
    const Block after(at(stretch.end), host_.end());
    Block general;
    std::partition_copy(at(stretch.first), at(stretch.end), std::back_inserter(before), std::back_inserter(general),
                        [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr; });
    Block workspace;
    bool is_known = true;
    const Block statements = rewrite(general, [&](Stmt stmt) -> Block {
      const auto* decl = as<Decl>(stmt);
      if (decl == nullptr || decl->buffer.space != Space::global) return {std::move(stmt)};
      is_known = is_known && context_.value_of(span_of(decl->buffer));
      workspace.push_back(std::move(stmt));
      return {};
    });
    Block own;
    std::erase_if(before, [&](const Stmt& stmt) {
      const auto* decl = as<Decl>(stmt);
      if (decl == nullptr || decl->buffer.space != Space::global || !mentions(general, decl->buffer.name)) return false;
      const auto is_used = [&](auto first, auto end) { return mentions(Block(first, end), decl->buffer.name); };
      if (is_used(host_.begin(), at(stretch.first)) || is_used(after.begin(), after.end())) return false;
      own.push_back(stmt);
      return true;
    });
    append(workspace, own);
    general.insert(general.begin(), own.begin(), own.end());
    const auto placed = is_known ? place(statements, workspace, general) : std::nullopt;
    if (!placed) return false;
    append(before, *placed);
    position = before.size() - 1;
    append(before, after);
    host_ = std::move(before);
    return true;
  }

  std::optional<Block> place(const Block& statements, Block workspace, const Block& general) {
    JoinedNests joined = join_nests(statements, context_);
    const bool has_steps = any_loop(joined.body, is_loop_of_steps);
    if (has_product(joined.body) || (!has_steps && (joined.maps.empty() || has_product(statements))))
      return std::nullopt;
    joined.body = with_triangles_turned(joined.body, context_);
    const std::set<std::string> local = definitions_in(workspace);
    const SourceSpan& span = statements.back().span;
    for (std::size_t depth = joined.maps.size() + 1; depth-- > 0;) {
      ChipPlacer placer(joined, depth, local, context_);
      if (!placer.keep_states()) return std::nullopt;
      const auto nest = [&] {
        return placer.nest(context_.assuming(context_.as_in_this_call(placer.sizes)).ranges, span);
      };
      const bool fits_registers = depth == joined.maps.size() &&
                                  choose_patches({nest()}, context_.assuming(context_.as_in_this_call(placer.sizes)),
                                                 context_.values, context_.settings);
      if (!fits_registers) {
        if (placer.lies_across_points()) continue;
        const bool had_product = has_product(statements);
        if (!placer.is_worth_a_team(had_product) || (!placer.keep_inputs() && had_product)) return std::nullopt;
        if (has_steps) placer.keep_temporaries();
      }
      const Stmt result = nest();
      const auto is_kept = [](const Stmt& stmt) {
        return as<Decl>(stmt) && as<Decl>(stmt)->buffer.space == Space::shared;
      };
      if (!fits_registers && !any_statement({result}, is_kept)) return std::nullopt;
      std::erase_if(workspace, [&](const Stmt& stmt) { return !mentions(Block{result}, name_defined_by(stmt)); });
      workspace.push_back(result);
      return for_these_sizes(context_.as_in_this_call(placer.sizes), std::move(workspace), general, context_);
    }
    return std::nullopt;
  }

  Block host_;
  Restructuring& context_;
};

}  // namespace

Block keep_on_chip(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target) || !may_use_patches(context.settings) ||
      switch_setting(context.settings, "keep") == false) {
    return host;
  }
  return ChipFinder(std::move(host), context).run();
}

}  // namespace warploom
