#include "schedule/plan/nesting.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/traverse.h"
#include "schedule/plan/masks.h"
#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

using Kind = PlanStep::Kind;

/// A task that has to run in some scope.
struct Pending {
  std::size_t task = 0;
  Bits loops = 0;      ///< That it has yet to enter.
  bool starts = true;  ///< Else an outer scope holds its value.
  Bits needs = 0;      ///< Tasks of this scope that must end before it.
  Bits beside = 0;     ///< And that must share its loop.
  int pass = 0;
  bool is_placed = false;
};

struct OpenScope {
  Bits axis = 0;  ///< None for the block's tile.
  std::vector<PlanStep> steps;
  std::vector<std::size_t> staged;
};

/// That some task of the loop may change.
Expr support_of_members(const Tiling& tiling, const PlanStep& loop, Masks masks) {
  std::vector<Expr> supports;
  Expr any = boolean(false);
  for (const std::size_t task : members_of(loop.members)) {
    const Expr own = support_of(tiling, task, masks);
    if (as_integer(own) == 1) return own;
    if (std::ranges::count(supports, own) == 0) any = binary(Op::logical_or, any, own);
    supports.push_back(own);
  }
  return any;
}

/// The stored masks that are worth the two launches that list a loop's steps; absent if none is.
Expr mask_to_list(const Tiling& tiling, const PlanStep& loop, Bits placed) {
  constexpr double fewest_points = 1 << 24;
  constexpr double fewest_points_for_a_read = 8;
  constexpr std::int64_t shortest_loop = 512;
  const PlanAxis& axis = tiling.axes[loop.item];
  if (!axis.is_tiled || axis.dims.size() > 1 || axis.dims[0].size < shortest_loop) return {};
  // Such a product's repair walks a plain range of steps.
  if (std::ranges::any_of(tiling.products, [](const TiledProduct& product) { return product.form.masks_terms; }))
    return {};
  const Bits axes = placed | bit(loop.item);
  double points = 1;
  for (const std::size_t at : members_of(axes)) points *= static_cast<double>(size_of(tiling.axes[at].dims));
  std::vector<Expr> parts = conjuncts(support_of_members(tiling, loop, Masks::any));
  std::erase_if(parts, [&](const Expr& part) {
    double reads = 1;
    for (const std::size_t dim : members_of(dims_in(part, tiling.flow))) {
      const FormIndex& own = tiling.flow.dims[dim];
      reads *= static_cast<double>(own.size) / static_cast<double>(block_along(part, own.name));
    }
    return !is_stored_mask(part, tiling) || !mentions(part, axis.dims[0].name) ||
           (axes_in(part, tiling) & ~axes) != 0 || reads * fewest_points_for_a_read > points;
  });
  return parts.empty() || points < fewest_points ? Expr() : all_of(parts);
}

class Nester {
 public:
  Nester(const Tiling& tiling, Bits grid, Bits loops, bool may_lend, const Integers& values)
      : tiling_(tiling), values_(values), nesting_{grid, loops}, may_lend_(may_lend) {}

  std::optional<Nesting> nest() {
    std::vector<Pending> outputs;
    for (std::size_t at = tiling_.flow.values.size(); at < tiling_.tasks.size(); ++at)
      outputs.push_back({at, tiling_.tasks[at].axes & nesting_.loops});
    const auto has_loops = [](const Pending& output) { return output.loops != 0; };
    const bool stores_early = std::ranges::any_of(
        outputs, [&](const Pending& output) { return has_loops(output) && !adds_parts(tiling_, output.task); });
    if (stores_early && may_leak(tiling_)) return std::nullopt;
    for (const Pending& output : outputs) {
      for (const Store& result : group_of(tiling_, output.task).form.results) {
        const auto is_reread = [&](const auto& pair) { return pair.first->name == result.target->name; };
        const bool is_last =
            !stores_early || (!has_loops(output) && only_starts_a_state(result.target->name, output.task));
        if (!is_last && std::ranges::any_of(tiling_.rereads, is_reread)) return std::nullopt;
      }
    }
    if (!std::ranges::all_of(tiling_.rereads,
                             [&](const auto& pair) { return stays_in_block(pair.first, pair.second); }))
      return std::nullopt;
    scopes_.resize(1);
    nesting_.steps = arrange(std::move(outputs), 0, 0);
    nesting_.once = std::move(scopes_[0].steps);
    return holds_ ? std::optional(std::move(nesting_)) : std::nullopt;
  }

 private:
  /// Whether the array is read only for the start of a state that the output waits for.
  [[nodiscard]] bool only_starts_a_state(const std::string& array, std::size_t output) const {
    return std::ranges::all_of(members_of(tiling_.live), [&](std::size_t at) {
      const TileValue& value = tiling_.flow.values[at];
      const bool is_awaited = value.kind == TileValue::Kind::state && has(tiling_.tasks[output].needs, at);
      return !mentions(value.term, array) && (is_awaited || !value.initial || !mentions(value.initial, array));
    });
  }

  /// Whether only the block that writes the element reads it.
  [[nodiscard]] bool stays_in_block(const Expr& element, const Expr& target) const {
    Bits pinned = 0;
    for (std::size_t axis = 0; axis < target->args.size(); ++axis) {
      if (target->args[axis]->op == Op::variable && element->args[axis] == target->args[axis])
        pinned |= dims_in(target->args[axis], tiling_.flow);
    }
    return std::ranges::all_of(members_of(nesting_.grid),
                               [&](std::size_t axis) { return (tiling_.axes[axis].dim_set & ~pinned) == 0; });
  }

  /// States come first, so that all that reads them is inside their loop. Tiles are cut innermost.
  [[nodiscard]] std::size_t outermost_of(Bits loops) const {
    return std::ranges::min(members_of(loops), {}, [&](std::size_t axis) {
      const auto carries = [&](std::size_t at) {
        return is_kind(tiling_, at, TileValue::Kind::state) && has(tiling_.tasks[at].over, axis);
      };
      return std::pair(std::ranges::none_of(members_of(tiling_.live), carries), tiling_.axes[axis].is_tiled);
    });
  }

  /// Finds what `task` reads that can be had with only `open` loops, looking through the values that cannot.
  void link(Pending& item, std::size_t task, Bits open, Bits entered) {
    const Task& own = tiling_.tasks[task];
    for (const std::size_t at : members_of((own.needs | own.initial_needs | own.follows) & ~bit(task))) {
      const Task& other = tiling_.tasks[at];
      const Bits its_loops = other.over & nesting_.loops;
      if ((other.axes & nesting_.loops & ~open) != 0) {
        holds_ = holds_ && !is_kind(tiling_, at, TileValue::Kind::state);
        if (holds_) link(item, at, open & ~other.over, entered);
        continue;
      }
      const bool is_here = entered == 0 || (other.axes & entered) != 0;
      if (is_here && has(own.needs | own.initial_needs, at)) item.needs |= bit(at);
      if (!has(own.follows, at)) continue;
      if (is_kind(tiling_, at, TileValue::Kind::state)) {
        item.beside |= entered == 0 ? bit(at) : 0;
      } else if (task == item.task && its_loops != 0) {
        holds_ = holds_ && (is_here || !item.starts);
        (item.loops != 0 ? item.beside : item.needs) |= bit(at);
      } else {
        holds_ = holds_ && its_loops == 0;
        item.needs |= is_here ? bit(at) : 0;
      }
    }
  }

  static Pending& item_for(std::vector<Pending>& items, std::size_t task) {
    return *std::ranges::find(items, task, &Pending::task);
  }

  /// A task's pass is later than that of each loop whose total it needs.
  bool number_passes(std::vector<Pending>& items) const {
    for (std::size_t round = 0; round <= 2 * items.size(); ++round) {
      bool changed = false;
      const auto raise = [&](Pending& item, int pass) {
        changed = changed || pass > item.pass;
        item.pass = std::max(item.pass, pass);
      };
      for (Pending& item : items) {
        for (const std::size_t at : members_of(item.needs))
          raise(item, item_for(items, at).pass + (item_for(items, at).loops != 0 ? 1 : 0));
        for (const std::size_t at : members_of(item.beside)) {
          Pending& other = item_for(items, at);
          if (item.loops == 0 || other.loops == 0 || outermost_of(item.loops) != outermost_of(other.loops))
            return false;
          raise(item, other.pass);
          raise(other, item.pass);
        }
      }
      if (!changed) return true;
    }
    return false;
  }

  /// An extreme that others follow overwrites its terms, so it goes after other reductions, and before the products
  /// that wait for it. A state is replaced, and memory written, after all reads.
  [[nodiscard]] int lateness_of(std::size_t task) const {
    if (is_output(tiling_, task)) return 3;
    const TileValue& value = tiling_.flow.values[task];
    if (value.kind != TileValue::Kind::reduction) return value.kind == TileValue::Kind::state ? 4 : 2;
    return value.weight || value.online != Online::no ? 1 : 0;
  }

  std::vector<PlanStep> arrange(std::vector<Pending> items, Bits open, Bits entered) {
    std::ranges::sort(items, {}, [&](const Pending& item) {
      // A product that reads more values goes first, which frees the registers of those that it alone reads.
      const bool is_product = is_kind(tiling_, item.task, TileValue::Kind::product);
      return std::tuple(lateness_of(item.task),
                        is_product ? -std::max(1, std::popcount(tiling_.tasks[item.task].needs)) : 0, item.task);
    });
    const std::size_t wanted = items.size();
    for (std::size_t at = 0; at < items.size() && holds_; ++at) {
      link(items[at], items[at].task, open & ~items[at].loops, entered);
      for (const std::size_t task : members_of(items[at].needs | items[at].beside)) {
        if (std::ranges::count(items, task, &Pending::task) == 0)
          items.push_back({task, tiling_.tasks[task].over & nesting_.loops});
      }
    }
    holds_ = holds_ && number_passes(items);
    scopes_.push_back({entered});
    for (std::size_t at = 0; at < wanted && entered == 0; ++at) {
      for (const std::size_t task : members_of(holds_ && items[at].loops == 0 ? items[at].needs : 0))
        place(items, item_for(items, task), open);
    }
    for (std::size_t at = 0; at < wanted; ++at) place(items, items[at], open);
    std::vector<PlanStep> steps = std::move(scopes_.back().steps);
    scopes_.pop_back();
    share_operand(steps);
    delay_epilogues(steps);
    Bits started = 0;
    for (const PlanStep& step : steps) started |= step.kind == Kind::start ? bit(step.item) : 0;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      step->consumes = started & uses_of(tiling_, *step);
      started &= ~step->consumes;
    }
    return steps;
  }

  /// If a shared sum has the same operand as another product, that is worked out once. The other product goes last, so
  /// that it runs while the sum's part is stored.
  void share_operand(std::vector<PlanStep>& steps) const {
    const auto operand_of = [&](const PlanStep& step) {
      if (step.kind != Kind::update || !is_kind(tiling_, step.item, TileValue::Kind::product)) return Expr();
      const TiledProduct& product = tiling_.products[product_at(tiling_, step.item)];
      return product.on_chip == std::array{true, false} ? product.form.operands[0].factor : Expr();
    };
    const auto shared = std::ranges::find_if(
        steps, [&](const PlanStep& step) { return operand_of(step) && tiling_.flow.values[step.item].is_shared; });
    const auto twin = std::find_if(steps.begin(), shared, [&](const PlanStep& step) {
      return shared != steps.end() && operand_of(step) == operand_of(*shared);
    });
    if (twin == shared || tiling_.flow.values[twin->item].online != Online::no ||
        std::any_of(twin + 1, steps.end(),
                    [&](const PlanStep& step) { return step.kind == Kind::finish && step.item == twin->item; }))
      return;
    shared->is_prepared = twin->is_prepared = true;
    PlanStep last = std::exchange(*twin, {Kind::prepare, twin->item});
    steps.insert(shared + 1, std::move(last));
  }

  /// An epilogue waits for its product, so the products that do not need it are issued first.
  void delay_epilogues(std::vector<PlanStep>& steps) const {
    for (std::size_t at = steps.size(); at-- > 0;) {
      const std::size_t value = steps[at].item;
      if (steps[at].kind != Kind::finish || !tiling_.flow.values[value].epilogue) continue;
      const auto first = steps.begin() + static_cast<std::ptrdiff_t>(at);
      std::rotate(first, first + 1, std::find_if(first + 1, steps.end(), [&](const PlanStep& step) {
                    return step.kind == Kind::loop || step.kind == Kind::store || step.kind == Kind::finish ||
                           has(uses_of(tiling_, step), value);
                  }));
    }
  }

  void place(std::vector<Pending>& items, Pending& item, Bits open) {
    if (!holds_ || item.is_placed) return;
    const std::size_t axis = item.loops == 0 ? no_axis : outermost_of(item.loops);
    std::vector<Pending> group;
    for (Pending& other : items) {
      const bool joins =
          axis != no_axis && other.loops != 0 && other.pass == item.pass && outermost_of(other.loops) == axis;
      if (&other != &item && !joins) continue;
      other.is_placed = true;
      group.push_back(other);
    }
    for (const Pending& member : group) {
      for (const std::size_t task : members_of(member.needs)) place(items, item_for(items, task), open);
    }
    const auto mark = [&](Kind kind) {
      for (const Pending& member : group) {
        if (member.starts && !is_output(tiling_, member.task)) scopes_.back().steps.push_back({kind, member.task});
      }
    };
    mark(Kind::start);
    PlanStep step = axis == no_axis ? work_for(item.task) : loop_for(group, axis, open);
    scopes_.back().steps.push_back(std::move(step));
    mark(Kind::finish);
  }

  PlanStep loop_for(const std::vector<Pending>& group, std::size_t axis, Bits open) {
    PlanStep loop = {Kind::loop, axis};
    std::vector<Pending> inside;
    for (const Pending& member : group) {
      inside.push_back({member.task, member.loops & ~bit(axis), false});
      loop.members |= bit(member.task);
    }
    loop.support = support_of_members(tiling_, loop, Masks::bounds);
    if (const Expr demand = open == 0 ? demand_of(tiling_) : Expr();
        demand && (axes_in(demand, tiling_) & ~nesting_.grid) == 0)
      loop.support = both(demand, loop.support);
    if (tiling_.axes[axis].dims.size() > 1) loop.support = boolean(true);
    loop.share = share_where(loop.support, tiling_, values_);
    loop.listed = mask_to_list(tiling_, loop, nesting_.grid | open);
    loop.body = arrange(std::move(inside), open | bit(axis), bit(axis));
    return loop;
  }

  PlanStep work_for(std::size_t task) {
    PlanStep step = {is_output(tiling_, task) ? Kind::store : Kind::update, task};
    if (!is_kind(tiling_, task, TileValue::Kind::product)) return step;
    const std::size_t product = product_at(tiling_, task);
    for (std::size_t side = 0; side < 2; ++side) {
      if (!tiling_.products[product].on_chip.at(side)) step.operands.at(side) = stage(product, side);
    }
    return step;
  }

  /// Whether both operands are one box of one array. Two axes that a tile covers whole are as good as one.
  [[nodiscard]] bool can_borrow(const Loan& loan) const {
    const StagedOperand& staged = nesting_.staged[loan.staged];
    const TiledProduct& own = tiling_.products[loan.product];
    const TiledProduct& other = tiling_.products[staged.product];
    const Expr& element = own.form.operands[loan.side].source.element;
    // The matrix units read only 16-bit operands along their side.
    if (!element || other.masks.at(staged.side) || bytes_of(own.form.type) != 2) return false;
    std::array lent = {axis_of_side(tiling_, other, staged.side), other.depth};
    if (loan.is_crossed) std::ranges::reverse(lent);
    const std::array wanted = {axis_of_side(tiling_, own, loan.side), own.depth};
    Substitution renaming;
    for (std::size_t at = 0; at < 2; ++at) {
      const Group& dims = tiling_.axes[wanted.at(at)].dims;
      const Group& theirs = tiling_.axes[lent.at(at)].dims;
      // Only a plain subscript is zero past its end, as a depth must be.
      const auto is_plain = [&](const FormIndex& dim) {
        return std::ranges::count(element->args, variable(dim.name)) > 0;
      };
      const bool are_whole = ((bit(wanted.at(at)) | bit(lent.at(at))) & (nesting_.grid | nesting_.loops)) == 0;
      // What lies past the end of a side feeds only results that are dropped.
      const bool is_prefix = at == 0 && as_integer(dims[0].extent) && as_integer(theirs[0].extent) >= dims[0].size;
      if (!(is_gather(element) && wanted.at(at) == lent.at(at)) && !std::ranges::all_of(dims, is_plain)) return false;
      if ((wanted.at(at) != lent.at(at) && !(are_whole && (is_prefix || dims[0].extent == theirs[0].extent))))
        return false;
      renaming[theirs[0].name] = variable(dims[0].name);
    }
    return substitute(other.form.operands[staged.side].factor, renaming) == own.form.operands[loan.side].factor;
  }

  /// Fetches the operand in the outermost scope that it can, unless that has the same tile already.
  std::size_t stage(std::size_t product, std::size_t side) {
    const TiledProduct& own = tiling_.products[product];
    const Expr& factor = own.form.operands[side].factor;
    const Bits moves = axes_in(factor, tiling_) | axes_in(own.masks.at(side), tiling_) | bit(own.depth) |
                       bit(axis_of_side(tiling_, own, side));
    std::size_t level = scopes_.size() - 1;
    while (level > 1 && (scopes_[level].axis & moves) == 0) --level;
    if (level == 1 && (moves & nesting_.grid) == 0) level = 0;
    OpenScope& scope = scopes_[level];
    for (const std::size_t at : scope.staged) {
      const StagedOperand& staged = nesting_.staged[at];
      const TiledProduct& other = tiling_.products[staged.product];
      if (!has(masked_, at) && staged.side == side && other.depth == own.depth &&
          other.form.operands[side].factor == factor && other.masks.at(side) == own.masks.at(side)) {
        return at;
      }
    }
    for (const std::size_t at : may_lend_ ? scope.staged : std::vector<std::size_t>()) {
      for (const bool is_crossed : {false, true}) {
        // A mask zeroes the tile, which only its last reader may do.
        const bool is_masked = static_cast<bool>(own.masks.at(side));
        if (has(masked_, at) || (is_masked && level + 1 != scopes_.size()) ||
            !can_borrow({product, side, at, is_crossed}))
          continue;
        masked_ |= is_masked ? bit(at) : 0;
        nesting_.loans.push_back({product, side, at, is_crossed});
        return at;
      }
    }
    using Rate = StagedOperand::Rate;
    scope.staged.push_back(nesting_.staged.size());
    scope.steps.push_back({Kind::fetch, nesting_.staged.size()});
    nesting_.staged.push_back({product, side, level == 0 ? Rate::launch : level == 1 ? Rate::tile : Rate::step});
    return scope.staged.back();
  }

  const Tiling& tiling_;
  const Integers& values_;
  Nesting nesting_;
  std::vector<OpenScope> scopes_;  ///< The launch, the block's tile, and the loops around the step at hand.
  Bits masked_ = 0;                ///< The staged operands that a borrower has zeroed behind its mask.
  bool may_lend_;
  bool holds_ = true;
};

bool is_product_update(const Tiling& tiling, const PlanStep& step) {
  return step.kind == Kind::update && is_kind(tiling, step.item, TileValue::Kind::product);
}

bool has_product(const Tiling& tiling, const PlanStep& step) {
  return is_product_update(tiling, step) ||
         std::ranges::any_of(step.body, [&](const PlanStep& inner) { return has_product(tiling, inner); });
}

}  // namespace

std::optional<Nesting> nest_tasks(const Tiling& tiling, Bits grid, Bits loops, bool may_lend, const Integers& values) {
  return Nester(tiling, grid, loops, may_lend, values).nest();
}

const Loan* loan_to(const Nesting& nesting, std::size_t product, std::size_t side) {
  const auto loan =
      std::ranges::find_if(nesting.loans, [&](const Loan& own) { return own.product == product && own.side == side; });
  return loan == nesting.loans.end() ? nullptr : &*loan;
}

Bits uses_of(const Tiling& tiling, const PlanStep& step) {
  Bits uses = 0;
  for (const PlanStep& inner : step.body) uses |= uses_of(tiling, inner);
  if (step.kind == Kind::start) return tiling.tasks[step.item].initial_needs;
  if (step.is_prepared) return bit(step.item);
  if (step.kind != Kind::update && step.kind != Kind::store && step.kind != Kind::prepare) return uses;
  const Task& task = tiling.tasks[step.item];
  return task.needs | task.follows | (step.kind == Kind::store ? 0 : bit(step.item));
}

void visit(const std::vector<PlanStep>& steps, const std::function<void(const PlanStep&)>& visitor) {
  for (const PlanStep& step : steps) {
    visitor(step);
    visit(step.body, visitor);
  }
}

std::size_t count_products(const Tiling& tiling, const Nesting& nesting) {
  constexpr std::size_t for_each_block = 1000;
  std::size_t count = 0;
  visit(nesting.steps, [&](const PlanStep& step) {
    if (!is_product_update(tiling, step)) return;
    const Task& task = tiling.tasks[step.item];
    count += (nesting.grid & ~(task.axes | task.over)) == 0 ? 1 : for_each_block;
  });
  return count;
}

bool has_scattered_work(const Tiling& tiling, const Nesting& nesting) {
  Bits masked = 0;
  bool follows_data = false;
  visit(nesting.steps, [&](const PlanStep& step) {
    masked |= axes_in(masks_of(step), tiling);
    follows_data = follows_data || (step.support && !is_on_indices(masks_of(step), tiling));
  });
  if (follows_data || (tiling.flow.rounds && masked != 0)) return true;
  return std::popcount(masked & nesting.grid & tiled_axes(tiling)) > 1;
}

const PlanStep* splittable_loop(const Tiling& tiling, const Nesting& nesting) {
  const auto is_loop = [](const PlanStep& step) { return step.kind == Kind::loop; };
  const auto last = std::find_if(nesting.steps.rbegin(), nesting.steps.rend(), is_loop);
  // Only the last block to arrive goes on, and a producer cannot know which that is.
  if (last == nesting.steps.rend() || tiling.flow.rounds || shared_value(tiling) ||
      std::any_of(nesting.steps.rbegin(), last, [&](const PlanStep& step) { return has_product(tiling, step); })) {
    return nullptr;
  }
  bool can_merge = std::ranges::none_of(members_of(last->members), [&](std::size_t task) {
    return !is_output(tiling, task) && tiling.flow.values[task].initial;
  });
  visit(last->body, [&](const PlanStep& step) {
    can_merge = can_merge && !(step.kind == Kind::finish && tiling.flow.values[step.item].may_leak);
  });
  return can_merge ? &*last : nullptr;
}

bool is_plain_product_loop(const Tiling& tiling, const PlanStep& loop) {
  return loop.kind == Kind::loop && loop.body.size() >= 3 && is_product_update(tiling, loop.body.back()) &&
         std::ranges::count(loop.body, Kind::fetch, &PlanStep::kind) + 1 == std::ssize(loop.body) &&
         tiling.products[product_at(tiling, loop.body.back().item)].depth == loop.item;
}

std::size_t leading_steps(const Tiling& tiling, const PlanStep& loop) {
  std::size_t leading = 0;
  for (std::size_t at = 0; at < loop.body.size(); ++at) {
    const PlanStep& step = loop.body[at];
    // The vendor's compiler runs products one at a time if one is in flight around a loop of others.
    if (step.kind == Kind::loop || step.kind == Kind::store ||
        (step.kind == Kind::update && is_kind(tiling, step.item, TileValue::Kind::state)))
      return 0;
    if (has_product(tiling, step) && !(is_product_update(tiling, step) && has(loop.members, step.item)))
      leading = at + 1;
  }
  std::set<std::size_t> fetched_late;
  bool trails = false;
  for (std::size_t at = 0; at < loop.body.size(); ++at) {
    const PlanStep& step = loop.body[at];
    if (step.kind == Kind::fetch && at >= leading) fetched_late.insert(step.item);
    if (!is_product_update(tiling, step) || !has(loop.members, step.item)) continue;
    const TiledProduct& product = tiling.products[product_at(tiling, step.item)];
    if (at < leading || product.on_chip != std::array{true, false} || !fetched_late.contains(step.operands[1]))
      return 0;
    trails = true;
  }
  return trails ? leading : 0;
}

}  // namespace warploom
