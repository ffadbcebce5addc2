#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/dependence.h"
#include "common/facts.h"
#include "schedule/nest/domain.h"
#include "schedule/nest/reductions.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// With more keys than this for each event, a nest goes over the events and not over the keys.
constexpr std::int64_t most_keys_an_event = 4;
/// The last writers need an element for each key, which is too dear beyond both of these.
constexpr std::int64_t most_idle_keys = 1 << 26;
constexpr std::int64_t most_idle_keys_an_event = 1024;
constexpr std::int64_t shortest_stretch = 16;
/// The order of so many events stays in the cache while each row reads it again.
constexpr std::int64_t most_cached_events = 1 << 18;
constexpr int most_halvings = 4;

Block with_store_replaced(const Block& block, const std::string& buffer, const std::function<Block(Stmt)>& rule) {
  return rewrite(block, [&](Stmt stmt) {
    const auto* store = as<Store>(stmt);
    return store != nullptr && store->target->name == buffer ? rule(std::move(stmt)) : Block{std::move(stmt)};
  });
}

std::optional<Block> keep_last_writers(const Events& events, Restructuring& context) {
  const std::int64_t keys = *context.value_of(events.key_count());
  const std::int64_t count = *context.value_of(events.count());
  if (keys > std::max(most_idle_keys, most_idle_keys_an_event * count)) return std::nullopt;
  const std::string& buffer = events.store.target->name;
  Block host = {require_of_sizes(less(events.count(), std::numeric_limits<std::int32_t>::max()))};
  const Expr last =
      load(context.add_workspace(buffer + "_writer", Type::i32, events.extents, host), Type::i32, events.key);
  const Expr number = cast(Type::i32, events.number());
  // Events with one key race here, to store the same value.
  Block clear = over_all(events.indices, guarded(events.condition, {assign(last, -1)}));
  if (keys <= most_keys_an_event * count && events.key.size() == 1) {
    const Expr key = context.fresh("key");
    clear = {map_over(key, events.key_count(), {assign(with_args(last, {key}), -1)})};
  }
  append(host, std::move(clear));
  Block claim = events.reports;
  append(claim, guarded(events.condition, {atomic_update(Op::max, last, number)}));
  append(host, over_all(events.indices, std::move(claim)));
  if (!has_loop(events.sure_body)) {
    const Expr wins = both(events.condition, equal(last, number));
    append(host, over_all(events.indices, over_all(events.rows, guarded(wins, events.sure_body))));
    return host;
  }
  const auto if_last = [&](Stmt store) { return guarded(equal(last, number), {std::move(store)}); };
  append(host, rewrite(with_store_replaced({events.nest}, buffer, if_last), [&](Stmt stmt) -> Block {
           if (as<For>(stmt) != nullptr && effects_of(stmt).writes.contains(buffer))
             as<For>(stmt)->kind = LoopKind::map;
           return {std::move(stmt)};
         }));
  return host;
}

bool goes_by_keys(const Events& events, const Restructuring& context) {
  return *context.value_of(events.key_count()) <= most_keys_an_event * *context.value_of(events.count());
}

/// Sums the terms of each key in the order of their events. So that one busy key does not leave the machine idle, each
/// aligned *stretch* of the sorted events that has only one key is summed ahead.
class GroupedUpdate {
 public:
  /// If `fill` is present, every element of the array starts as that, and is written here.
  GroupedUpdate(const Events& events, Expr fill, Restructuring& context)
      : events_(events),
        fill_(std::move(fill)),
        context_(context),
        sorted_(events, context, host_),
        op_(*events.store.combine) {
    const auto root = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(*context.value_of(events.count()))));
    stretch_ = std::max(static_cast<std::int64_t>(std::bit_ceil(root / 4)), shortest_stretch);
  }

  Block run() {
    sum_stretches();
    const bool by_keys = goes_by_keys(events_, context_);
    const Expr group = context_.fresh("group");
    const Expr groups = by_keys ? events_.key_count() : events_.count();
    const std::string bounds = context_.add_workspace(stem() + "_bounds", Type::i32, {groups + 1}, host_);
    const auto bound = [&](const Expr& at) { return load(bounds, Type::i32, {at}); };
    Block search;
    if (by_keys) {
      const Expr below = sorted_.count_below(group, search);
      search.push_back(assign(bound(group), below));
      host_.push_back(map_over(group, groups + 1, search));
      sum_groups(group, groups, group, bound(group), bound(group + 1));
      return host_;
    }
    // A key's first position stands for it, and the other positions get empty ranges.
    const Expr key = sorted_.key_at(group);
    const Expr is_first = binary(Op::logical_or, equal(group, 0), less(sorted_.key_at(group - 1), key));
    const Expr below = sorted_.count_below(key + 1, search);
    search.push_back(assign(bound(group), select(both(less(key, events_.key_count()), is_first), below, 0)));
    host_.push_back(map_over(group, groups, search));
    sum_groups(group, groups, key, group, bound(group));
    return host_;
  }

 private:
  const std::string& stem() const { return events_.store.target->name; }

  Expr stretch_sum(const Expr& stretch) const {
    std::vector<Expr> subscripts = {stretch};
    for (const Index& row : events_.rows) subscripts.push_back(variable(row.name));
    return load(stretch_sums_, total_->type, subscripts);
  }

  Stmt reduce(const Expr& index, const Expr& count, Block body) const {
    return across(Level::none, index, count, std::move(body), LoopKind::reduction);
  }

  Block start_total() const {
    return {declare(total_->name, total_->type), assign(total_, identity_of(op_, total_->type))};
  }

  Block add_event(const Expr& position) const {
    const Block body = with_store_replaced(events_.sure_body, stem(), [&](const Stmt& store) {
      Block lets;
      const Expr term = with_rows_read(as<Store>(store)->value, events_.rows, context_, lets);
      lets.push_back(assign(total_, term, op_));
      return lets;
    });
    return substitute(body, events_.of_number(sorted_.event_at(position)));
  }

  void sum_stretches() {
    const Expr stretches = udiv(events_.count(), stretch_);
    std::vector<Expr> shape = {stretches};
    for (const Index& row : events_.rows) shape.push_back(row.extent);
    stretch_sums_ = context_.add_workspace(stem() + "_stretches", total_->type, shape, host_);
    const Expr stretch = context_.fresh("stretch");
    const Expr nth = context_.fresh("nth");
    const Expr key = sorted_.key_at(stretch * stretch_);
    const Expr has_one_key =
        both(less(key, events_.key_count()), equal(key, sorted_.key_at(stretch * stretch_ + (stretch_ - 1))));
    Block body = start_total();
    append(body, {reduce(nth, stretch_, add_event(stretch * stretch_ + nth)), assign(stretch_sum(stretch), total_)});
    host_.push_back(map_over(stretch, stretches, over_all(events_.rows, guarded(has_one_key, body))));
  }

  void sum_groups(const Expr& group, const Expr& groups, const Expr& key, const Expr& begin, const Expr& end) {
    Block lets;
    const auto named = [&](const std::string& name, const Expr& value) {
      const Expr result = context_.fresh(name);
      lets.push_back(let(result, value));
      return result;
    };
    const Expr first = named("first", begin);
    const Expr count = named("count", cast(Type::i64, end) - first);
    const Expr first_stretch = named("first_stretch", ceil_div(first, stretch_));
    const Expr whole = named("whole", maximum(udiv(first + count, stretch_) - first_stretch, 0));
    const Expr nth = context_.fresh("nth");
    const Expr position = first + nth + select(less(first + nth, first_stretch * stretch_), 0, whole * stretch_);
    Block body = start_total();
    append(body, {reduce(nth, count - whole * stretch_, add_event(position)),
                  reduce(nth, whole, {assign(total_, stretch_sum(first_stretch + nth), op_)}),
                  fill_ ? assign(events_.target_of(key), binary(op_, fill_, total_))
                        : assign(events_.target_of(key), total_, op_)});
    append(lets, guarded(fill_ ? boolean(true) : less(0, count), body));
    if (events_.rows.empty() || has_contiguous_row() || *context_.value_of(events_.count()) > most_cached_events) {
      host_.push_back(map_over(group, groups, over_all(events_.rows, lets)));
      return;
    }
    // Neighbouring keys then lie closer together than neighbouring rows, as the pixels of a resampled plane do.
    std::vector<Index> indices = events_.rows;
    indices.push_back({group->name, groups});
    const Expr point = context_.fresh("point");
    Substitution values;
    Expr rest = point;
    for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
      values[index->name] = umod(rest, index->extent);
      rest = udiv(rest, index->extent);
    }
    host_.push_back(map_over(point, size_of(indices), substitute(lets, values)));
  }

  bool has_contiguous_row() const {
    return any_node(events_.sure_body, [&](const Expr& node) {
      return is_global_access(node, context_.facts) && std::ranges::any_of(events_.rows, [&](const Index& row) {
               return as_integer(stride_along(node, row.name, context_.facts)) == 1;
             });
    });
  }

  const Events& events_;
  Expr fill_;
  Restructuring& context_;
  Block host_;
  SortedEvents sorted_;
  Op op_;
  Expr total_ = load(context_.names.fresh("total"), events_.store.target->type);
  std::int64_t stretch_ = 1;
  std::string stretch_sums_;
};

class ScatterSharer {
 public:
  explicit ScatterSharer(Restructuring& context) : context_(context) {
    options_.deterministic = switch_setting(context.settings, "deterministic").value_or(true) &&
                             word_setting(context.settings, "reduce", {"register", "shared", "global"}) != "global";
  }

  std::optional<Stretch> find(const Block& block, std::size_t position, const std::vector<const For*>& maps) const {
    const Stmt& loop = block[position];
    // A CPU is as fast in order where indices alone decide the place.
    const auto is_computed = [&](const Expr& place) {
      return has_load(place) || (is_gpu(*context_.facts.target) && !place->args.empty());
    };
    const auto scatters = [&](const Stmt& stmt) {
      return as<Let>(stmt) != nullptr
                 ? is_integer(as<Let>(stmt)->value->type) && is_computed(as<Let>(stmt)->value)
                 : as<Store>(stmt) != nullptr && std::ranges::any_of(as<Store>(stmt)->target->args, is_computed);
    };
    if (!any_statement({loop}, scatters) || !is_in_order({loop})) return std::nullopt;
    const bool is_long = is_worth_sharing(loop, maps, context_);
    if (!is_long && !is_worth_gathering(loop, maps, context_)) return std::nullopt;
    Restructuring trial = with_temporaries_of(maps, context_);
    const Stmt nest = wrap(maps, {loop}, loop.span).front();
    if (!is_long) {
      const std::set<std::string> arrays = arrays_written_by(nest);
      const auto events = arrays.size() == 1 ? events_of(nest, *arrays.begin(), trial) : std::nullopt;
      if (!events || !gather_events(*events, trial)) return std::nullopt;
    }
    return ScatterSharer(trial).share(nest) ? std::optional(Stretch{position, position + 1}) : std::nullopt;
  }

  /// Gives each store a nest of its own, which is right since the nest reads nothing that it writes.
  std::optional<Block> share(const Stmt& nest) const {
    const std::set<std::string> arrays = arrays_written_by(nest);
    std::vector<Store> stores;
    bool reads_back = false;
    visit({nest}, [&](const Stmt& stmt) {
      visit_loads(stmt, [&](const Expr& node) { reads_back = reads_back || arrays.contains(node->name); });
      if (as<Store>(stmt) != nullptr && arrays.contains(as<Store>(stmt)->target->name))
        stores.push_back(*as<Store>(stmt));
    });
    if (reads_back) return std::nullopt;
    Block host;
    bool gains = false;
    for (std::size_t kept = 0; kept < stores.size(); ++kept) {
      const auto clashes = [&](const Store& other) {
        return &other != &stores[kept] && other.target->name == stores[kept].target->name &&
               (!other.combine || other.combine != stores[kept].combine);
      };
      if (std::ranges::any_of(stores, clashes)) return std::nullopt;
      std::size_t seen = 0;
      Block part = without_stores(
          {nest}, [&](const Store& store) { return arrays.contains(store.target->name) && seen++ != kept; });
      mark_loops(part, context_.facts.premises);
      const auto shared = part.size() == 1 && is_in_order(part) ? share_store(part[0], stores[kept]) : std::nullopt;
      gains = gains || shared;
      append(host, shared ? or_in_order(*shared, part, context_.facts.ranges) : part);
    }
    return gains ? std::optional(host) : std::nullopt;
  }

  /// For a float scatter-add whose whole array the nest before it fills: both at once.
  std::optional<Block> share_with_fill(const Stmt& fill, const Stmt& nest) const {
    const Store* filling = fill_of(fill);
    if (filling == nullptr || as<For>(nest) == nullptr || !is_gpu(*context_.facts.target)) return std::nullopt;
    const std::string& array = filling->target->name;
    const auto buffer = context_.facts.buffers.find(array);
    if (buffer == context_.facts.buffers.end() || !overwrites(fill, buffer->second) || has_binding(nest) ||
        arrays_written_by(nest) != std::set{array}) {
      return std::nullopt;
    }
    std::vector<const For*> maps;
    const Block* inside = nullptr;
    for (const For* loop : perfect_nest(nest)) {
      if (loop->kind != LoopKind::map || only_loop(loop->body) == nullptr) break;
      maps.push_back(loop);
      inside = &loop->body;
    }
    if (!find(inside != nullptr ? *inside : Block{nest}, 0, maps)) return std::nullopt;
    const auto events = events_of(nest, array, context_);
    if (!events || !events->store.combine || has_loop(events->sure_body) || !goes_by_keys(*events, context_) ||
        gather_events(*events, context_))
      return std::nullopt;
    for (const Index& row : events->rows) {
      const auto axis =
          std::ranges::find(events->store.target->args, variable(row.name)) - events->store.target->args.begin();
      if (as_integer(
              simplify(row.extent - buffer->second.shape[static_cast<std::size_t>(axis)], context_.facts.ranges)) != 0)
        return std::nullopt;
    }
    return or_in_order(GroupedUpdate(*events, filling->value, context_).run(), {fill, nest}, context_.facts.ranges);
  }

 private:
  bool is_in_order(const Block& block) const {
    return any_loop(block, [&](const For& loop) {
      return is_gpu(*context_.facts.target) ? obstacle_to_sharing(loop, options_).has_value()
                                            : loop.kind != LoopKind::map;
    });
  }

  /// Events are numbered in 32 bits, so a loop with too many goes in parts, one after another.
  std::optional<Block> share_in_halves(const Stmt& nest, const Store& store, int splits) const {
    std::vector<const For*> loops = perfect_nest(nest);
    const auto first = std::ranges::find_if(loops, [](const For* loop) { return loop->kind != LoopKind::map; });
    double iterations = 1;
    visit({nest}, [&](const Stmt& stmt) { iterations *= as<For>(stmt) ? context_.iterations_of({as<For>(stmt)}) : 1; });
    if (splits == 0 || first == loops.end() || !context_.is_counted(**first) || (*first)->step->integer != 1 ||
        4 * iterations < small_limit) {
      return std::nullopt;
    }
    const For& loop = **first;
    const Expr middle = loop.begin + binary(Op::floor_div, loop.end - loop.begin, 2);
    Block host;
    for (const auto& [begin, end] : {std::pair(loop.begin, middle), std::pair(middle, loop.end)}) {
      For half = loop;
      std::tie(half.begin, half.end) = std::tie(begin, end);
      const Stmt part = wrap({loops.begin(), first}, {{std::move(half), nest.span}}, nest.span).front();
      const auto shared = share_store(part, store, splits - 1);
      if (!shared) return std::nullopt;
      append(host, *shared);
    }
    return host;
  }

  std::optional<Block> share_store(const Stmt& nest, const Store& store, int splits = most_halvings) const {
    // No scalar may carry anything from one event to the next.
    const auto carries = [&](const Stmt& stmt) {
      const std::set<std::string> written = arrays_written_by(stmt);
      return as<For>(stmt) != nullptr && written.contains(store.target->name) && written.size() > 1;
    };
    if (any_statement({nest}, carries)) return std::nullopt;
    const auto events = events_of(nest, store.target->name, context_);
    if (!events) return share_in_halves(nest, store, splits);
    if (!is_gpu(*context_.facts.target)) return scatter_on_cpu(*events, context_);
    if (auto gather = gather_events(*events, context_)) return gather;
    if (!store.combine) return keep_last_writers(*events, context_);
    if (has_loop(events->sure_body) || !is_float(store.target->type)) return std::nullopt;
    return GroupedUpdate(*events, {}, context_).run();
  }

  Restructuring& context_;
  NestSchedule options_;
};

}  // namespace

Block share_scatters(Block host, Restructuring& context) {
  const ScatterSharer sharer(context);
  host = change_isolated(
      std::move(host), std::bind_front(&ScatterSharer::find, &sharer), [](const Stmt& nest) { return Block{nest}; },
      context);
  for (std::size_t position = 0; position + 1 < host.size(); ++position) {
    const auto both = sharer.share_with_fill(host[position], host[position + 1]);
    const auto at = host.begin() + static_cast<std::ptrdiff_t>(position);
    if (both) host.insert(host.erase(at, at + 2), both->begin(), both->end());
  }
  return change_isolated(
      std::move(host), std::bind_front(&ScatterSharer::find, &sharer),
      [&](const Stmt& nest) { return sharer.share(nest).value_or(Block{nest}); }, context);
}

}  // namespace warploom
