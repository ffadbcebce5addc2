#include "schedule/restructure/events.h"

#include <algorithm>
#include <bit>

#include "analysis/graph/conditions.h"
#include "common/facts.h"
#include "ir/sorts.h"
#include "schedule/nest/domain.h"
#include "schedule/nest/streams.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr double fewest_events = 64;  ///< Fewer take less time in order than the launches that would share them.
constexpr double fewest_events_on_a_cpu = 1024;

Expr flat_number(const std::vector<Expr>& digits, const std::vector<Expr>& extents) {
  Expr number = constant(Type::i64, 0);
  for (std::size_t axis = 0; axis < digits.size(); ++axis) number = number * extents[axis] + digits[axis];
  return number;
}

std::vector<Expr> digits_of(Expr number, const std::vector<Expr>& extents) {
  std::vector<Expr> digits(extents.size());
  number = cast(Type::i64, number);
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    digits[axis] = axis == 0 ? number : umod(number, extents[axis]);
    number = udiv(number, extents[axis]);
  }
  return digits;
}

std::vector<Expr> extents_in(const std::vector<Index>& indices) {
  std::vector<Expr> extents;
  std::ranges::transform(indices, std::back_inserter(extents), &Index::extent);
  return extents;
}

/// Follows the loops and conditions down to the one store to a buffer.
class EventFinder {
 public:
  EventFinder(const Stmt& nest, std::string buffer, Restructuring& context)
      : buffer_(std::move(buffer)), context_(context) {
    visit({nest}, [&](const Stmt& stmt) {
      if (const auto* each = as<Store>(stmt)) written_.insert(each->target->name);
    });
  }

  std::vector<Index> loops;
  std::vector<Expr> conditions;
  Store store;
  bool is_plain = true;

  /// Counts those loops from 0, and puts the cheap lets on the way in place of their names.
  Block normalise(Block block) {
    for (std::size_t position = 0; position < block.size(); ++position) {
      if (const auto* value = as<Let>(block[position]);
          value != nullptr && !mentions_any(value->value, written_) && cost_of(value->value) <= most_inlined_cost) {
        const auto next = block.begin() + static_cast<std::ptrdiff_t>(position) + 1;
        std::ranges::copy(substitute(Block(next, block.end()), {{value->name, value->value}}), next);
      }
      if (leads_there(block[position])) descend(block[position]);
    }
    return block;
  }

  /// Without those loops, and with `sure` without those conditions.
  Block flatten(const Block& block, bool sure) const {
    Block result;
    for (Stmt stmt : block) {
      const std::vector<Block*> inner = leads_there(stmt) ? blocks_of(stmt) : std::vector<Block*>();
      for (Block* each : inner) {
        const bool is_taken = std::ranges::any_of(*each, [&](const Stmt& child) { return leads_there(child); });
        *each = flatten(*each, sure);
        if (is_taken && (sure || as<For>(stmt) != nullptr)) append(result, with_fresh_names(*each, context_.names));
      }
      if (inner.empty() || (!sure && as<For>(stmt) == nullptr)) result.push_back(std::move(stmt));
    }
    return result;
  }

 private:
  static constexpr int most_inlined_cost = 100;

  bool leads_there(const Stmt& stmt) const { return effects_of(stmt).writes.contains(buffer_); }

  void descend(Stmt& stmt) {
    if (const auto* found = as<Store>(stmt)) store = *found;
    if (auto* loop = as<For>(stmt)) {
      is_plain = is_plain && context_.is_counted(*loop);
      if (!is_plain) return;
      const Expr extent = trip_count(*loop, context_.facts.ranges);
      loops.push_back({loop->index->name, extent});
      loop->body = substitute(loop->body, {{loop->index->name, loop->begin + loop->index * loop->step}});
      const For counted = loop_over(loop->index, 0, extent, 1, {});
      std::tie(loop->begin, loop->end, loop->step) = std::tie(counted.begin, counted.end, counted.step);
    }
    if (const auto* branch = as<If>(stmt)) {
      const bool holds = effects_of(branch->then).writes.contains(buffer_);
      conditions.push_back(holds ? branch->condition : unary(Op::logical_not, branch->condition));
    }
    for (Block* inner : blocks_of(stmt)) *inner = normalise(std::move(*inner));
  }

  std::string buffer_;
  std::set<std::string> written_;
  Restructuring& context_;
};

bool only_reports(const Block& block) {
  return std::ranges::all_of(block, [](const Stmt& stmt) { return as<Call>(stmt) != nullptr; });
}

}  // namespace

Expr Events::count() const { return size_of(indices); }

Expr Events::number() const {
  std::vector<Expr> digits;
  for (const Index& index : indices) digits.push_back(variable(index.name));
  return flat_number(digits, extents_in(indices));
}

Expr Events::key_number() const { return flat_number(key, extents); }

Expr Events::key_count() const { return product_of(extents, Type::i64); }

Substitution Events::of_number(const Expr& number) const {
  Substitution values;
  for (const Expr& digit : digits_of(number, extents_in(indices))) values.emplace(indices[values.size()].name, digit);
  return values;
}

Expr Events::target_of(const Expr& key_number) const {
  const std::vector<Expr> digits = digits_of(key_number, extents);
  auto digit = digits.begin();
  std::vector<Expr> subscripts = store.target->args;
  for (Expr& subscript : subscripts) {
    const bool is_row = subscript->op == Op::variable && std::ranges::count(rows, subscript->name, &Index::name) != 0;
    if (!is_row) subscript = *digit++;
  }
  return with_args(store.target, subscripts);
}

std::optional<Events> events_of(const Stmt& nest, const std::string& buffer, Restructuring& context) {
  int stores = 0;
  visit({nest},
        [&](const Stmt& stmt) { stores += as<Store>(stmt) && as<Store>(stmt)->target->name == buffer ? 1 : 0; });
  if (stores != 1 || !context.facts.buffers.contains(buffer)) return std::nullopt;
  EventFinder finder(nest, buffer, context);
  const Block normal = finder.normalise({nest});
  Events events = {.store = finder.store, .condition = all_of(finder.conditions), .nest = normal.front()};
  if (!finder.is_plain) return std::nullopt;

  std::set<std::string> changing = definitions_in(nest);
  changing.merge(arrays_written_by(nest));
  const std::vector<Expr>& subscripts = events.store.target->args;
  for (const Index& index : finder.loops) {
    changing.erase(index.name);
    const auto mentions_it = [&](const Expr& subscript) { return mentions(subscript, index.name); };
    const bool is_row = std::ranges::count(subscripts, variable(index.name)) == 1 &&
                        std::ranges::count_if(subscripts, mentions_it) == 1 && !mentions_it(events.condition);
    (is_row ? events.rows : events.indices).push_back(index);
  }
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Expr& subscript = subscripts[axis];
    if (subscript->op == Op::variable && std::ranges::count(events.rows, subscript->name, &Index::name) != 0) continue;
    events.key.push_back(subscript);
    events.extents.push_back(cast(Type::i64, context.facts.buffers.at(buffer).shape[axis]));
  }
  const auto is_small = [&](const std::vector<Expr>& extents) {
    double product = 1;
    for (const Expr& extent : extents) product *= static_cast<double>(context.value_of(extent).value_or(small_limit));
    return product >= 1 && 4 * product < small_limit;
  };
  const bool is_scattered =
      has_load(events.key_number()) || (is_gpu(*context.facts.target) && mentions(events.key_number(), events.indices));
  if (!is_scattered || mentions_any(events.key_number(), changing) || mentions_any(events.condition, changing) ||
      events.indices.empty() || !is_small(events.extents) || !is_small(extents_in(events.indices)) ||
      !is_small(extents_in(events.rows))) {
    return std::nullopt;
  }
  const Block body = finder.flatten(normal, false);
  events.sure_body = finder.flatten(normal, true);
  const Block bare = rewrite(body, [](Stmt stmt) {
    return as<If>(stmt) != nullptr || as<Call>(stmt) != nullptr ? Block{std::move(stmt)} : Block();
  });
  const std::set<std::string> gone = definitions_in(body);
  events.reports = rewrite(bare, [&](Stmt stmt) {
    const auto* branch = as<If>(stmt);
    const auto is_row = [&](const Index& row) { return mentions(branch->condition, row.name); };
    const bool is_lost =
        branch != nullptr && (mentions_any(branch->condition, gone) || mentions_any(branch->condition, changing) ||
                              std::ranges::any_of(events.rows, is_row));
    return is_lost ? Block() : Block{std::move(stmt)};
  });
  return events;
}

Block over_all(const std::vector<Index>& indices, Block body) {
  for (auto index = indices.rbegin(); index != indices.rend(); ++index)
    body = {map_over(variable(index->name), index->extent, std::move(body))};
  return body;
}

SortedEvents::SortedEvents(const Events& events, Restructuring& context, Block& host)
    : context_(context),
      count_(events.count()),
      count_bits_(
          static_cast<int>(std::bit_width(std::bit_ceil(static_cast<std::uint64_t>(*context.value_of(count_)))))) {
  const std::int64_t key_limit = std::int64_t{1}
                                 << std::bit_width(static_cast<std::uint64_t>(*context.value_of(events.key_count())));
  const auto count_limit =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(*context.value_of(count_))));
  host.push_back(require_of_sizes(both(less_equal(count_, count_limit), less(events.key_count(), key_limit))));
  const std::string& stem = events.store.target->name;
  keys_ = context.add_workspace(stem + "_keys", Type::i32, {count_}, host);
  order_ = context.add_workspace(stem + "_order", Type::i32, {count_}, host);
  Block body = events.reports;
  body.push_back(assign(load(keys_, Type::i32, {events.number()}),
                        select(events.condition, events.key_number(), events.key_count())));
  append(host, over_all(events.indices, std::move(body)));
  // The mask tells the sort how few bits there are.
  const Expr event = context.fresh("event");
  const Sort sort = {.index = event,
                     .extent = count_,
                     .key = binary(Op::bit_and, load(keys_, Type::i32, {event}), key_limit - 1),
                     .target = load(order_, Type::i32, {event}),
                     .value = event,
                     .limit = count_};
  host.push_back(sort_by_counting(sort, context.names.fresh("place"), context.names.fresh("other"), {}));
}

Expr SortedEvents::event_at(const Expr& position) const { return cast(Type::i64, load(order_, Type::i32, {position})); }

Expr SortedEvents::key_at(const Expr& position) const {
  return cast(Type::i64, load(keys_, Type::i32, {event_at(position)}));
}

Expr SortedEvents::count_below(const Expr& key_number, Block& block) const {
  const Expr below = load(context_.names.fresh("below"), Type::i64);
  const Expr bit = context_.fresh("bit");
  const Expr probe = context_.fresh("probe");
  Block step = {let(probe, below + binary(Op::shift_left, constant(Type::i64, 1), bit))};
  append(step, guarded(both(less_equal(probe, count_), less(key_at(probe - 1), key_number)), {assign(below, probe)}));
  For search = loop_over(bit, count_bits_ - 1, -1, -1, std::move(step));
  search.kind = LoopKind::sequential;
  search.reason = "it is a binary search";
  append(block, {declare(below->name, below->type), assign(below, 0), {std::move(search)}});
  return below;
}

Expr with_rows_read(const Expr& term, const std::vector<Index>& indices, Restructuring& context, Block& lets) {
  std::set<std::string> rows;
  for (const Index& row : indices) rows.insert(row.name);
  Expr result = term;
  visit_certain(term, [&](const Expr& node) {
    if (node->op != Op::select || node->args[1]->op != Op::load || mentions_any(node->args[0], rows)) return;
    const Expr& element = node->args[1];
    const auto buffer = context.facts.buffers.find(element->name);
    if (buffer == context.facts.buffers.end() || !mentions_any(element, rows)) return;
    std::vector<Expr> subscripts = element->args;
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      const Expr& extent = buffer->second.shape[axis];
      const auto row = std::ranges::find(indices, subscripts[axis]->name, &Index::name);
      if (row != indices.end() && row->extent == extent) continue;
      if (mentions_any(subscripts[axis], rows) || range_of(extent, context.facts.ranges).low < 1) return;
      subscripts[axis] = select(node->args[0], subscripts[axis], 0);
    }
    const Expr name = context.fresh(element->name + "_read", element->type);
    lets.push_back(let(name, with_args(element, subscripts)));
    result = rewrite(
        result, [&](const Expr& each) { return each == node ? select(node->args[0], name, node->args[2]) : each; });
  });
  return result;
}

std::set<std::string> arrays_written_by(const Stmt& stmt) {
  const std::set<std::string> own = definitions_in(stmt);
  std::set<std::string> arrays;
  visit({stmt}, [&](const Stmt& inner) {
    const auto* store = as<Store>(inner);
    if (store != nullptr && !own.contains(store->target->name)) arrays.insert(store->target->name);
  });
  return arrays;
}

Block without_stores(const Block& block, const std::function<bool(const Store&)>& is_dropped) {
  return simplify(rewrite(block, [&](Stmt stmt) -> Block {
    const auto* store = as<Store>(stmt);
    const auto* branch = as<If>(stmt);
    const bool is_gone = store != nullptr
                             ? is_dropped(*store)
                             : branch != nullptr && branch->then.empty() && only_reports(branch->otherwise);
    return is_gone ? Block() : Block{std::move(stmt)};
  }));
}

Block or_in_order(Block shared, const Block& in_order, const Ranges& ranges) {
  Expr fits = boolean(true);
  for (const Stmt& stmt : shared) {
    if (const auto* check = as<Check>(stmt)) fits = both(fits, check->condition);
  }
  std::erase_if(shared, [](const Stmt& stmt) { return as<Check>(stmt) != nullptr; });
  for (Stmt& stmt : shared) stmt.span = in_order.front().span;
  return as_integer(simplify(fits, ranges)) == 1 ? shared : Block{{If{fits, std::move(shared), in_order}}};
}

bool is_worth_sharing(const Stmt& loop, const std::vector<const For*>& maps, const Restructuring& context) {
  const Target& target = *context.facts.target;
  const auto wish = word_setting(context.settings, "scatter", {"parallel", "in_order"});
  if (wish == "in_order" || as<For>(loop)->kind == LoopKind::map || match_sort(loop)) return false;
  std::vector<const For*> ordered = perfect_nest(loop);
  std::erase_if(ordered, [](const For* each) { return each->kind == LoopKind::map; });
  if (!is_gpu(target)) return wish || context.iterations_of(ordered) >= fewest_events_on_a_cpu;
  return wish || (context.iterations_of(ordered) >= fewest_events &&
                  2 * context.iterations_of(maps) < target.multiprocessors * target.resident_threads);
}

bool is_worth_gathering(const Stmt& loop, const std::vector<const For*>& maps, const Restructuring& context) {
  const Target& target = *context.facts.target;
  return is_gpu(target) && !context.settings.contains("scatter") && as<For>(loop)->kind != LoopKind::map &&
         context.iterations_of(perfect_nest(loop)) >= fewest_events &&
         2 * context.iterations_of(maps) < target.multiprocessors * target.resident_threads;
}

}  // namespace warploom
