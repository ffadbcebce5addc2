#include <algorithm>

#include "analysis/dependence.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// Replaces each read of a counter by what its event was found to see.
class CounterReader {
 public:
  CounterReader(const Events& events, Expr seen) : events_(events), seen_(std::move(seen)) {}

  /// False if some read is of another element, or may happen without the event.
  bool replace(Block& block, const std::vector<Expr>& known = {}, std::size_t depth = 0) {
    bool is_plain = true;
    for (Stmt& stmt : block) {
      auto* store = as<Store>(stmt);
      if (store != nullptr && store->target == events_.store.target) {
        is_updated_ = true;
        continue;
      }
      for (Expr* expr : expressions_of(stmt)) is_plain = replace(*expr, known, depth) && is_plain;
      if (auto* branch = as<If>(stmt)) {
        is_plain = replace(branch->then, with(known, branch->condition), depth) && is_plain;
        is_plain =
            replace(branch->otherwise, with(known, unary(Op::logical_not, branch->condition)), depth) && is_plain;
      } else if (auto* loop = as<For>(stmt)) {
        const bool is_event = depth < events_.indices.size() && effects_of(stmt).writes.contains(counter());
        is_plain = replace(loop->body, known, depth + (is_event ? 1 : 0)) && is_plain;
      }
    }
    return is_plain;
  }

 private:
  const std::string& counter() const { return events_.store.target->name; }

  static std::vector<Expr> with(std::vector<Expr> known, const Expr& condition) {
    std::ranges::copy(conjuncts(condition), std::back_inserter(known));
    return known;
  }

  bool replace(Expr& expr, const std::vector<Expr>& known, std::size_t depth) const {
    if (!mentions(expr, counter())) return true;
    if (expr == events_.store.target) {
      expr = is_updated_ ? seen_ + events_.store.value : seen_;
      const auto is_known = [&](const Expr& term) { return std::ranges::count(known, term) != 0; };
      return depth == events_.indices.size() && std::ranges::all_of(conjuncts(events_.condition), is_known);
    }
    std::vector<Expr> args = expr->args;
    bool is_plain = expr->name != counter();
    for (std::size_t at = 0; at < args.size(); ++at) {
      const bool is_guarded = at == 1 && (expr->op == Op::select || expr->op == Op::logical_and);
      is_plain = replace(args[at], is_guarded ? with(known, expr->args[0]) : known, depth) && is_plain;
    }
    expr = with_args(expr, std::move(args));
    return is_plain;
  }

  const Events& events_;
  Expr seen_;
  bool is_updated_ = false;
};

std::optional<Block> rank_counter(const Stmt& nest, const std::string& counter, Restructuring& context) {
  const auto events = events_of(nest, counter, context);
  if (!events || !events->rows.empty() || events->store.combine != Op::add || !as_integer(events->store.value))
    return std::nullopt;
  const Store& update = events->store;
  Block host;
  const std::string seen = context.add_workspace(counter + "_seen", update.target->type, {events->count()}, host);
  Block rest = {events->nest};
  if (!CounterReader(*events, load(seen, update.target->type, {events->number()})).replace(rest) ||
      !mentions(rest, seen))
    return std::nullopt;

  const SortedEvents sorted(*events, context, host);
  const Expr position = context.fresh("position");
  const Expr key = context.fresh("key");
  Block body;
  const Expr rank = cast(update.target->type, position - sorted.count_below(key, body));
  body.push_back(assign(load(seen, update.target->type, {sorted.event_at(position)}),
                        events->target_of(key) + rank * update.value));
  body = guarded(less(key, events->key_count()), body);
  body.insert(body.begin(), let(key, sorted.key_at(position)));
  host.push_back(map_over(position, events->count(), body));

  // Nothing reads the counter now, so its updates can go apart, in any order.
  Block others = without_stores(rest, [&](const Store& store) { return store.target->name == counter; });
  append(others, over_all(events->indices, guarded(events->condition, {{update}})));
  mark_loops(others, context.facts.premises);
  append(host, std::move(others));
  return host;
}

std::optional<Block> rank_some_counter(const Stmt& nest, Restructuring& context) {
  for (const std::string& array : arrays_written_by(nest)) {
    const auto buffer = context.facts.buffers.find(array);
    if (buffer == context.facts.buffers.end() || !is_integer(buffer->second.type)) continue;
    if (auto ranked = rank_counter(nest, array, context))
      return or_in_order(std::move(*ranked), {nest}, context.facts.ranges);
  }
  return std::nullopt;
}

}  // namespace

Block rank_counters(Block host, Restructuring& context) {
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
    const Stmt& loop = block[position];
    const auto counts = [](const Stmt& stmt) {
      return as<Store>(stmt) != nullptr && as<Store>(stmt)->combine == Op::add && as_integer(as<Store>(stmt)->value);
    };
    if (as<For>(loop)->kind != LoopKind::sequential || !any_statement({loop}, counts) ||
        !is_worth_sharing(loop, maps, context))
      return std::optional<Stretch>();
    Restructuring trial = with_temporaries_of(maps, context);
    return rank_some_counter(wrap(maps, {loop}, loop.span).front(), trial)
               ? std::optional(Stretch{position, position + 1})
               : std::nullopt;
  };
  const auto change = [&](const Stmt& nest) { return rank_some_counter(nest, context).value_or(Block{nest}); };
  return change_isolated(std::move(host), find, change, context);
}

}  // namespace warploom
