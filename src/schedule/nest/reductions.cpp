#include "schedule/nest/reductions.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/loop_forms.h"
#include "ir/linear.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr std::int64_t most_partials = 64;

/// A store that combines into a buffer from outside a loop.
struct Update {
  enum class Reach : std::uint8_t {
    own,        ///< No other iteration touches the element.
    dense,      ///< Every iteration updates the same few elements.
    scattered,  ///< Iterations may meet anywhere.
  };
  Stmt* stmt = nullptr;
  std::vector<For*> loops;      ///< Between the loop and the store, outermost first.
  std::vector<For*> footprint;  ///< Those that its subscripts depend on.
  Reach reach = Reach::scattered;

  Store& store() const { return *as<Store>(*stmt); }
  std::string text() const {
    return describe(Access{.element = store().target, .writes = true, .combine = store().combine, .span = stmt->span});
  }
};

void find_updates(Block& block, const std::set<std::string>& locals, std::vector<For*>& loops,
                  std::vector<Update>& found) {
  for (Stmt& stmt : block) {
    const auto* store = as<Store>(stmt);
    if (store != nullptr && store->combine && !locals.contains(store->target->name))
      found.push_back({&stmt, loops, {}});
    auto* loop = as<For>(stmt);
    if (loop != nullptr) loops.push_back(loop);
    for (Block* inner : blocks_of(stmt)) find_updates(*inner, locals, loops, found);
    if (loop != nullptr) loops.pop_back();
  }
}

/// Whether the subscripts depend only on a few iterations of inner loops, which then become the footprint.
bool has_dense_footprint(Update& update, std::set<std::string> varying) {
  std::int64_t elements = 1;
  for (For* loop : update.loops) {
    if (!mentions(update.store().target, loop->index->name)) continue;
    const auto trips = as_integer(trip_count(*loop, {}));
    if (!trips || *trips > most_partials || !as_integer(loop->begin) || !as_integer(loop->step)) return false;
    elements *= *trips;
    if (loop->level != Level::none || elements > most_partials) return false;
    update.footprint.push_back(loop);
    varying.erase(loop->index->name);
  }
  return std::ranges::none_of(update.store().target->args, [&](const Expr& s) { return mentions_any(s, varying); });
}

/// Whether the elements share a subscript that differs between any two iterations.
bool are_parted_by(const std::vector<Expr>& elements, const For& loop, const std::set<std::string>& varying) {
  const auto moves = [&](const Linear::Term& term) { return mentions_any(term.factor, varying); };
  for (std::size_t axis = 0; axis < elements[0]->args.size(); ++axis) {
    const Expr& subscript = elements[0]->args[axis];
    const Linear form = linear_form(subscript);
    if (coefficient_of(form, loop.index->name) == 0 || std::ranges::count_if(form.terms, moves) != 1) continue;
    if (std::ranges::all_of(elements, [&](const Expr& other) { return other->args[axis] == subscript; })) return true;
  }
  return false;
}

/// Sorts the loop's updates by their reach. Empty if that cannot be told.
std::optional<std::vector<Update>> updates_of(For& loop) {
  const Effects effects = effects_of(loop.body);
  std::set<std::string> varying = definitions_in(loop.body);
  std::vector<Update> updates;
  std::vector<For*> loops;
  find_updates(loop.body, varying, loops, updates);
  varying.insert(loop.index->name);
  varying.insert(effects.writes.begin(), effects.writes.end());
  for (Update& update : updates) {
    if (has_dense_footprint(update, varying)) update.reach = Update::Reach::dense;
  }
  std::optional<Carried> carried;
  const std::vector<Update> unsorted = updates;
  for (Update& update : updates) {
    const Store& store = update.store();
    int other_accesses = 0;
    visit_expressions(loop.body, [&](const Expr& node) { other_accesses += node->name == store.target->name ? 1 : 0; });
    std::vector<Expr> moving;
    for (const Update& other : unsorted) {
      if (other.store().target->name != store.target->name || other.store().combine != store.combine) continue;
      --other_accesses;
      if (other.reach != Update::Reach::dense) moving.push_back(other.store().target);
    }
    if (other_accesses == 0) {
      const bool apart = loop.kind == LoopKind::map || (!moving.empty() && are_parted_by(moving, loop, varying));
      if (update.reach != Update::Reach::dense && apart) update.reach = Update::Reach::own;
      continue;
    }
    // The buffer is also used in another way, so the text alone cannot tell whether the update may be put off.
    if (!carried) carried = loop.kind == LoopKind::map ? Carried{} : carried_by({loop});
    if (carried->kind == LoopKind::sequential) return std::nullopt;
    const bool is_shared = std::ranges::any_of(carried->reductions, [&](const Access& access) {
      return access.element == store.target && access.combine == store.combine;
    });
    if (!is_shared) update.reach = Update::Reach::own;
  }
  return updates;
}

bool is_below_grid(const Update& update) {
  return std::ranges::any_of(update.loops, [](const For* loop) { return is_grid(loop->level); });
}

bool needs_atomics(const Update& update) {
  return update.reach == Update::Reach::scattered || (update.reach == Update::Reach::dense && is_below_grid(update));
}

class Privatiser {
 public:
  explicit Privatiser(Draft& draft) : draft_(draft) {}

  Block run(const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      auto* loop = as<For>(stmt);
      Block after;
      if (loop != nullptr && loop->level != Level::none) privatise(*loop, stmt.span, result, after);
      for (Block* inner : blocks_of(stmt)) *inner = run(*inner);
      result.push_back(std::move(stmt));
      append(result, std::move(after));
    }
    return result;
  }

 private:
  void privatise(For& loop, const SourceSpan& span, Block& before, Block& after) {
    // Every thread must have read the bounds before any starts on the body.
    for (Expr* bound : {&loop.begin, &loop.end, &loop.step}) {
      if (!reads_memory(*bound)) continue;
      const Expr value =
          draft_.fresh(loop.index->name + (bound == &loop.begin ? "_begin" : "_bound"), loop.index->type);
      before.push_back({Let{value->name, *bound}, span});
      *bound = value;
    }
    if (const auto obstacle = obstacle_to_sharing(loop, draft_.schedule)) {
      refuse_binding(loop, span, *obstacle);
    }
    std::vector<Update> updates = *updates_of(loop);
    std::erase_if(updates, [](const Update& update) { return update.reach == Update::Reach::own; });
    const bool each_adds_its_own = std::ranges::all_of(updates, [&](const Update& update) {
      return needs_atomics(update) || goes_straight_to_memory(update.store(), loop.level);
    });
    loop.kind = each_adds_its_own ? LoopKind::map : LoopKind::reduction;
    std::vector<std::pair<Store, Expr>> scalars;
    for (const Update& update : updates) {
      Store& store = update.store();
      const auto same = std::ranges::find_if(scalars, [&](const auto& known) {
        return known.first.target == store.target && known.first.combine == store.combine;
      });
      if (needs_atomics(update)) {
        update.stmt->node = atomic_update(*store.combine, store.target, store.value).node;
      } else if (same != scalars.end()) {
        store.target = same->second;
      } else {
        const Expr partial = add_partial(update, before);
        append(after, scatter(update, partial, each_adds_its_own ? loop.level : Level::none));
        if (update.footprint.empty()) scalars.emplace_back(store, partial);
        store.target = partial;
      }
    }
  }

  /// Whether each partial is added to the result on its own, by an atomic.
  bool goes_straight_to_memory(const Store& store, Level level) const {
    const NestSchedule& schedule = draft_.schedule;
    const bool wanted =
        schedule.reduce == Mechanism::atomics || (is_grid(level) && schedule.reduce == Mechanism::automatic);
    return schedule.form == Form::bound && wanted && draft_.facts.buffers.contains(store.target->name) &&
           may_use_atomics(*store.combine, store.target->type, schedule);
  }

  /// Stored densely, with an axis for each loop of the footprint.
  Expr add_partial(const Update& update, Block& before) {
    const Store& store = update.store();
    Buffer buffer = {.name = draft_.names.fresh(store.target->name + "_part"),
                     .type = store.target->type,
                     .space = Space::registers};
    std::vector<Expr> subscripts;
    for (For* loop : update.footprint) {
      loop->unrolled = true;
      buffer.shape.push_back(trip_count(*loop, {}));
      subscripts.push_back(binary(Op::floor_div, loop->index - loop->begin, loop->step));
    }
    before.push_back({Decl{buffer}});
    append(before, for_each_element(buffer, draft_.names, [&](const Expr& element) {
             return Block{assign(element, identity_of(*store.combine, buffer.type))};
           }));
    return load(buffer.name, buffer.type, subscripts);
  }

  /// Adds the partials to the result; atomically and from each place along `level`, unless that is none.
  Block scatter(const Update& update, const Expr& partial, Level level) {
    const Store& store = update.store();
    const Op op = *store.combine;
    Block result = {level == Level::none ? assign(store.target, partial, op)
                                         : atomic_update(op, store.target, partial)};
    result[0].span = update.stmt->span;
    // An element that the loop never updated may not exist.
    if (!store.target->args.empty())
      result = guarded(binary(Op::not_equal, partial, identity_of(op, partial->type)), result);
    for (auto loop = update.footprint.rbegin(); loop != update.footprint.rend(); ++loop) {
      result = {{loop_over((*loop)->index, (*loop)->begin, (*loop)->end, (*loop)->step, result)}};
      as<For>(result[0])->unrolled = true;
    }
    if (level == Level::none) return result;
    return {across(level, draft_.fresh("each"), draft_.geometry().launched(level), result)};
  }

  Draft& draft_;
};

}  // namespace

bool may_use_atomics(Op op, Type type, const NestSchedule& schedule) {
  const bool exact = is_integer(type) || op == Op::min || op == Op::max;
  return type != Type::boolean && (exact || !schedule.deterministic || schedule.reduce == Mechanism::atomics);
}

Stmt atomic_update(Op op, const Expr& target, const Expr& value) {
  return effect("atomic_" + std::string(name_of(op)), {address_of(target), value});
}

NestSchedule sharing_options(const Settings& settings) {
  NestSchedule options;
  options.deterministic = switch_setting(settings, "deterministic").value_or(true) &&
                          word_setting(settings, "reduce", {"register", "shared", "global"}) != "global";
  return options;
}

std::optional<std::string> obstacle_to_sharing(const For& loop, const NestSchedule& schedule) {
  if (!is_parallel(loop)) return loop.reason;
  For copy = loop;
  const auto updates = updates_of(copy);
  if (!updates) return "its updates could not be told apart from its other accesses";
  for (const Update& update : *updates) {
    const Store& store = update.store();
    if (!needs_atomics(update) || may_use_atomics(*store.combine, store.target->type, schedule)) continue;
    return fmt::format(
        "{} may meet itself in two iterations, and the order of a float sum matters; "
        "`--set deterministic=off` allows atomics",
        update.text());
  }
  return std::nullopt;
}

std::vector<Store> shared_updates(const For& loop) {
  For copy = loop;
  std::vector<Store> shared;
  for (const Update& update : updates_of(copy).value_or(std::vector<Update>())) {
    if (update.reach != Update::Reach::own) shared.push_back(update.store());
  }
  return shared;
}

Block privatise_reductions(const Block& nest, Draft& draft) { return Privatiser(draft).run(nest); }

}  // namespace warploom
