#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "schedule/restructure/passes.h"
#include "schedule/scan/recurrence.h"

namespace warploom {
namespace {

// Below both, counting every term again costs less than a scan's own steps.
constexpr double fewest_running_trips = 32;
constexpr double fewest_repeated_terms = 1 << 16;

/// A reduction over `low..high`, cut by the map's index: to `j < i + offset` if it grows forwards, else `i + offset <=
/// j`.
struct RunningReduction {
  Expr index;
  Expr low;  ///< Absent if the map's index is the only bound on that side, and so is `high`.
  Expr high;
  std::int64_t offset = 0;
  bool forwards = true;
  Block body;
};

/// Takes from each update the one condition that leaves its term out, and returns it.
Expr take_mask(Block& body) {
  if (const auto* branch = body.size() == 1 ? as<If>(body[0]) : nullptr;
      branch != nullptr && branch->otherwise.empty()) {
    const Expr mask = branch->condition;
    body = Block(branch->then);
    return mask;
  }
  Expr mask;
  for (Stmt& stmt : body) {
    auto* store = as<Store>(stmt);
    if (store == nullptr || !store->combine) return {};
    const Expr term = unwidened(store->value);
    if (term->op != Op::select || (mask && mask != term->args[0])) return {};
    if (term->args[2] != identity_of(*store->combine, term->type) || (is_narrow(term->type) && !is_float(term->type)))
      return {};
    mask = term->args[0];
    store->value = cast(store->value->type, term->args[1]);
  }
  return mask;
}

std::optional<RunningReduction> as_running(const For& loop, const Expr& outer) {
  if (loop.kind != LoopKind::reduction || as_integer(loop.step) != 1 || bounds_load(loop) || has_loop(loop.body))
    return std::nullopt;
  RunningReduction running = {loop.index, loop.begin, loop.end, 0, mentions(loop.end, outer->name), loop.body};
  Expr edge;
  if (bounds_mention(loop, {outer->name})) {
    edge = std::exchange(running.forwards ? running.high : running.low, {});
  } else if (const Expr mask = take_mask(running.body); mask && (mask->op == Op::less || mask->op == Op::less_equal)) {
    if (mask->args[0]->type != Type::i64) return std::nullopt;
    // The mask holds where this is not negative.
    const Expr slack = mask->args[1] - mask->args[0] - (mask->op == Op::less ? 1 : 0);
    running.forwards = slope_along(slack, loop.index->name) == -1;
    edge = running.forwards ? slack + loop.index + 1 : loop.index - slack;
  }
  const auto offset = edge ? as_integer(simplify(edge - outer)) : std::nullopt;
  if (!offset || mentions(running.body, outer->name) || mentions(running.low, outer->name)) return std::nullopt;
  running.offset = *offset;
  return running;
}

/// The loop that takes the place of `map`, and what goes before it.
class RunningCarrier {
 public:
  RunningCarrier(const For& map, const Block& body) : map_(map), body_(body), own_(definitions_in(body)) {}

  std::optional<Block> run() {
    const std::set<std::string> written = effects_of(body_).writes;
    for (const Stmt& stmt : body_) {
      if (as<For>(stmt) != nullptr ? !carry(stmt, written) : has_loop({stmt})) return std::nullopt;
      if (as<For>(stmt) == nullptr) step_.push_back(stmt);
    }
    append(step_, std::move(late_));
    if (!forwards_ || totals_.size() > most_carried_states || meet(totals_, rest_writes())) return std::nullopt;
    For loop = *forwards_ ? loop_over(map_.index, map_.begin, map_.end, 1, std::move(step_))
                          : loop_over(map_.index, map_.end - 1, map_.begin - 1, -1, std::move(step_));
    loop.kind = LoopKind::sequential;
    loop.reason = "each iteration takes a reduction on from the one before";
    before_.push_back({std::move(loop)});
    for (const std::string& total : totals_) before_ = with_wide_sum(before_, total);
    return before_;
  }

 private:
  /// Of the statements that are no reduction, less the one that starts each total.
  std::set<std::string> rest_writes() const {
    std::map<std::string, int> stores;
    std::set<std::string> repeated;
    for (const Stmt& stmt : body_) {
      if (as<For>(stmt) != nullptr) continue;
      for (const std::string& name : effects_of(stmt).writes) {
        if (++stores[name] > 1) repeated.insert(name);
      }
    }
    return repeated;
  }

  /// Moves a total's declaration and its first value before the loop.
  bool start_early(const std::string& total) {
    const auto is_about_it = [&](const Stmt& stmt) {
      return name_defined_by(stmt) == total || mentions({stmt}, total);
    };
    Block early;
    std::ranges::copy_if(step_, std::back_inserter(early), is_about_it);
    std::erase_if(step_, is_about_it);
    const Store* first = early.size() == 2 ? as<Store>(early[1]) : nullptr;
    if (first == nullptr || !first->target->args.empty() || first->value->op != Op::constant) return false;
    append(before_, std::move(early));
    return totals_.insert(total).second;
  }

  bool carry(const Stmt& stmt, const std::set<std::string>& written) {
    const auto running = as_running(*as<For>(stmt), map_.index);
    if (!running || running->forwards != forwards_.value_or(running->forwards)) return false;
    forwards_ = running->forwards;
    std::set<std::string> changing = own_;
    changing.insert(written.begin(), written.end());
    for (const std::string& name : definitions_in(stmt)) changing.erase(name);
    const std::set<std::string> inner = definitions_in(stmt);
    for (const std::string& name : effects_of(stmt).writes) {
      if (inner.contains(name) || !own_.contains(name)) continue;
      if (!start_early(name)) return false;
      changing.erase(name);
    }
    // The address that a report writes through is no value.
    const auto changes = [&](const Expr& node) { return node->op != Op::address && changing.contains(node->name); };
    if (any_node({stmt}, changes)) return false;
    place(*running);
    return true;
  }

  /// An iteration adds its own term before it is used, or the next one's afterwards, whichever reads at its own index.
  void place(const RunningReduction& running) {
    const Expr& i = map_.index;
    const bool adds_first = running.forwards == (running.offset > 0);
    const std::int64_t shift = running.offset > 0 ? running.offset - 1 : running.offset;
    const auto within = [&](const Expr& j) {
      return both(running.low ? less_equal(running.low, j) : boolean(true),
                  running.high ? less(j, running.high) : boolean(true));
    };
    Expr first = running.forwards ? running.low : map_.end + shift;
    Expr end = running.forwards ? map_.begin + shift : running.high;
    if (running.low && running.high) {
      first = maximum(first, running.low);
      end = minimum(end, running.high);
    }
    For lead = loop_over(running.index, first, end, 1, running.body);
    lead.kind = LoopKind::reduction;
    append(before_, guarded(less(map_.begin, map_.end), {{lead}}));

    const Expr has_next = running.forwards ? less(i + 1, map_.end) : less(map_.begin, i);
    const Expr adds = both(within(i + shift), adds_first ? boolean(true) : has_next);
    (adds_first ? step_ : late_)
        .push_back({If{adds, substitute(running.body, {{running.index->name, i + shift}}), {}}});
  }

  /// A sum in order would lose the accuracy that the language gives it, so one of `f32` is carried in `f64`.
  static Block with_wide_sum(const Block& block, const std::string& total) {
    const Expr narrow = load(total, Type::f32);
    const Expr wide = load(total, Type::f64);
    const auto adds_to_it = [&](const Stmt& stmt) {
      return as<Store>(stmt) != nullptr && as<Store>(stmt)->target == narrow && as<Store>(stmt)->combine == Op::add;
    };
    if (!any_statement(block, adds_to_it)) return block;
    return rewrite(block, [&](Stmt stmt) -> Block {
      if (auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.name == total) decl->buffer.type = Type::f64;
      auto* store = as<Store>(stmt);
      if (store != nullptr && store->target == narrow) {
        *store = {wide, cast(Type::f64, store->value), store->combine};
        return {std::move(stmt)};
      }
      for (Expr* expr : expressions_of(stmt))
        *expr = rewrite(*expr, [&](const Expr& node) { return node == narrow ? cast(Type::f32, wide) : node; });
      return {std::move(stmt)};
    });
  }

  const For& map_;
  const Block& body_;
  std::set<std::string> own_;
  std::set<std::string> totals_;
  std::optional<bool> forwards_;
  Block before_;
  Block step_;
  Block late_;
};

/// Drops the conditions that always hold in the loop, which the ranges of its index alone would not show.
Block without_sure_guards(Block block, const Facts& facts) {
  For& loop = *as<For>(block.back());
  const bool forwards = as_integer(loop.step) == 1;
  const Expr lowest = forwards ? loop.begin : loop.end + 1;
  const Expr highest = forwards ? loop.end - 1 : loop.begin;
  for (Stmt& stmt : loop.body) {
    auto* branch = as<If>(stmt);
    if (branch == nullptr) continue;
    std::vector<Expr> terms = conjuncts(branch->condition);
    std::erase_if(terms, [&](const Expr& term) {
      const auto holds_at = [&](const Expr& end) {
        return as_integer(simplify(substitute(term, {{loop.index->name, end}}), facts.ranges)) == 1;
      };
      const bool orders = (term->op == Op::less || term->op == Op::less_equal) && term->args[0]->type == Type::i64;
      return orders && slope_along(term->args[0] - term->args[1], loop.index->name) && holds_at(lowest) &&
             holds_at(highest);
    });
    branch->condition = all_of(terms);
  }
  return simplify(block, facts.ranges);
}

std::optional<Stmt> with_reductions_carried(const Stmt& nest, double copies, Restructuring& context) {
  std::vector<const For*> maps = perfect_nest(nest);
  const auto is_plain = [&](const For* loop) { return loop->kind == LoopKind::map && context.is_counted(*loop); };
  if (!std::ranges::all_of(maps, is_plain) || !has_loop(maps.back()->body)) return std::nullopt;
  for (const For* map : maps) {
    const double trips = context.iterations_of({map});
    if (as_integer(map->step) != 1 || trips < fewest_running_trips ||
        copies * context.iterations_of(maps) * trips < fewest_repeated_terms) {
      continue;
    }
    const auto carried = RunningCarrier(*map, maps.back()->body).run();
    if (!carried) continue;
    std::vector<const For*> others = maps;
    std::erase(others, map);
    return as_own_nest(others, without_sure_guards(*carried, context.facts), nest.span, context.names);
  }
  return std::nullopt;
}

}  // namespace

Block carry_running_reductions(Block host, Restructuring& context) {
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
    const bool runs = with_reductions_carried(block[position], context.iterations_of(maps), context).has_value();
    return runs ? std::optional(Stretch{position, position + 1}) : std::nullopt;
  };
  const auto change = [&](const Stmt& nest) { return Block{with_reductions_carried(nest, 1, context).value_or(nest)}; };
  return change_isolated(std::move(host), find, change, context);
}

}  // namespace warploom
