#include <algorithm>
#include <bit>

#include "analysis/dependence.h"
#include "common/facts.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"
#include "schedule/sort/sort.h"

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

/// Where the keys are few enough for one digit of a radix sort, its counts give the ranks.
void rank_directly(const Events& events, const std::string& ranks, Restructuring& context, Block& host) {
  const std::int64_t limit = std::int64_t{1} << std::bit_width(std::uint64_t(*context.value_of(events.key_count())));
  host.push_back(require_of_sizes(both(less(events.key_count(), limit), less(events.count(), small_limit))));
  const Expr event = context.fresh("event");
  const Substitution indices = events.of_number(event);
  const Expr key = select(events.condition, events.key_number(), events.key_count());
  const Sort sort = {.index = event,
                     .extent = events.count(),
                     .key = simplify(binary(Op::bit_and, cast(Type::i32, substitute(key, indices)), limit - 1)),
                     .target = load(ranks, Type::i32, {event})};
  host.push_back(rank_by_counting({sort, substitute(events.reports, indices)}, context.names));
}

void rank_by_sorting(const Events& events, const std::string& ranks, Restructuring& context, Block& host) {
  const SortedEvents sorted(events, context, host);
  const Expr position = context.fresh("position");
  const Expr key = context.fresh("key");
  Block body = {let(key, sorted.key_at(position))};
  const Expr rank = position - sorted.count_below(key, body);
  body.push_back(assign(load(ranks, Type::i32, {sorted.event_at(position)}), rank));
  host.push_back(map_over(position, events.count(), body));
}

std::optional<Block> rank_counter(const Stmt& nest, const std::string& counter, Restructuring& context) {
  const auto events = events_of(nest, counter, context);
  if (!events || !events->rows.empty() || events->store.combine != Op::add || !as_integer(events->store.value))
    return std::nullopt;
  const Store& update = events->store;
  const std::int64_t keys = *context.value_of(events->key_count());
  Block host;
  const std::string ranks = context.add_workspace(counter + "_ranks", Type::i32, {events->count()}, host);
  const Expr rank = cast(update.target->type, load(ranks, Type::i32, {events->number()}));
  Block rest = {events->nest};
  if (!CounterReader(*events, update.target + rank * update.value).replace(rest) || !mentions(rest, ranks))
    return std::nullopt;
  if (keys < std::int64_t{1} << most_digit_bits) {
    rank_directly(*events, ranks, context, host);
  } else {
    rank_by_sorting(*events, ranks, context, host);
  }

  // The rest reads only what the counter held at the start, so its updates can follow, in any order.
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
  if (!is_gpu(*context.facts.target)) return host;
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
