#include "schedule/scan/recurrence.h"

#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "common/loops.h"
#include "ir/linear.h"
#include "schedule/nest/streams.h"
#include "schedule/scan/steps.h"

namespace warploom {
namespace {

constexpr int most_nodes_in_a_step = 1000;

bool is_too_large(const Expr& expr) {
  int nodes = 0;
  return contains(expr, [&](const Expr&) { return ++nodes > most_nodes_in_a_step; });
}

std::vector<Expr> accesses_to(const Block& block, const std::string& buffer) {
  std::vector<Expr> accesses;
  visit_expressions(block, [&](const Expr& node) {
    if (node->op != Op::call && node->name == buffer) accesses.push_back(node);
  });
  return accesses;
}

/// Finds the loop, and parts the statements around it.
std::optional<Recurrence> outline_recurrence(const Block& nest, const Facts& facts) {
  Recurrence found;
  const Block* body = &nest;
  for (const For* map = only_loop(*body); map != nullptr && map->kind == LoopKind::map; map = only_loop(*body)) {
    if (bounds_load(*map) || bounds_mention(*map, definitions_in(nest))) return std::nullopt;
    found.maps.push_back({map->index, map->begin, map->end, map->step, {}, LoopKind::map});
    body = &map->body;
  }
  const auto holds_loop = [](const Stmt& stmt) { return has_loop({stmt}); };
  const auto place = std::ranges::find_if(*body, holds_loop);
  const For* loop = std::ranges::count_if(*body, holds_loop) == 1 ? as<For>(*place) : nullptr;
  if (loop == nullptr || loop->kind != LoopKind::sequential || has_loop(loop->body) || !as_integer(loop->step) ||
      bounds_load(*loop) || bounds_mention(*loop, definitions_in(nest))) {
    return std::nullopt;
  }
  found.before = {body->begin(), place};
  found.after = {place + 1, body->end()};
  const Block counted = substitute(loop->body, {{loop->index->name, loop->begin + loop->index * loop->step}});
  found.loop = loop_over(loop->index, 0, trip_count(*loop, facts.ranges), 1, simplify(counted, facts.ranges));
  found.loop.reason = loop->reason;
  return found;
}

/// Puts the lets of `before` in place of their names in what follows. False if memory could change their values.
bool inline_early_lets(Recurrence& found, const std::set<std::string>& written) {
  for (auto stmt = found.before.rbegin(); stmt != found.before.rend(); ++stmt) {
    const auto* value = as<Let>(*stmt);
    if (value == nullptr || (!mentions(found.loop.body, value->name) && !mentions(found.after, value->name))) continue;
    if (mentions_any(value->value, written)) return false;
    for (Block* block : {&found.loop.body, &found.after}) *block = substitute(*block, {{value->name, value->value}});
    if (any_node(found.loop.body, is_too_large)) return false;
  }
  return true;
}

/// Gives a scalar to each element that all iterations return to, and returns the scalars.
std::vector<Expr> gather_states(Recurrence& found, Names& names) {
  Block& body = found.loop.body;
  const std::set<std::string> early = definitions_in(found.before);
  const std::set<std::string> written = effects_of(body).writes;
  std::set<std::string> varying = definitions_in(body);
  varying.insert(found.loop.index->name);
  std::vector<Expr> states;
  for (const std::string& name : written) {
    const std::vector<Expr> accesses = accesses_to(body, name);
    const Expr& element = accesses[0];
    if (element->op != Op::load || mentions_any(element, varying) || std::ranges::any_of(element->args, has_load) ||
        std::ranges::count(accesses, element) != std::ssize(accesses)) {
      continue;
    }
    if (early.contains(name) && element->args.empty()) {
      states.push_back(element);
      continue;
    }
    // An element that only a condition reaches may not exist.
    const auto sets_it = [&](const Stmt& stmt) { return as<Store>(stmt) && as<Store>(stmt)->target == element; };
    if (!element->args.empty() && std::ranges::none_of(body, sets_it)) continue;
    const Expr& state = states.emplace_back(load(names.fresh(name + "_state"), element->type));
    const Expr runs = element->args.empty() ? boolean(true) : less(0, found.loop.end);
    body = map_accesses(body, name, [&](const Expr&) { return state; });
    append(found.before,
           {declare(state->name, state->type), assign(state, select(runs, element, constant(state->type, 0)))});
    const Block put_back = guarded(runs, {assign(element, state)});
    found.after.insert(found.after.begin(), put_back.begin(), put_back.end());
  }
  return states;
}

/// Names the value of each store to an array that the next statement reads back, and reads the name instead.
Block with_stores_forwarded(const Block& body, Names& names) {
  Block result;
  for (Stmt stmt : body) {
    Store* stored = result.empty() ? nullptr : as<Store>(result.back());
    const auto is_stored = [&](const Expr& node) { return node == stored->target; };
    Expr* reader = as<Let>(stmt) != nullptr ? &as<Let>(stmt)->value : nullptr;
    if (as<Store>(stmt) != nullptr) reader = &as<Store>(stmt)->value;
    if (stored != nullptr && reader != nullptr && !stored->target->args.empty() && contains(*reader, is_stored) &&
        std::ranges::none_of(stored->target->args, has_load)) {
      const Expr name = variable(names.fresh(stored->target->name + "_value"), stored->target->type);
      const Expr value = stored->combine ? binary(*stored->combine, stored->target, stored->value) : stored->value;
      *reader = rewrite(*reader, [&](const Expr& node) { return is_stored(node) ? name : node; });
      *stored = {stored->target, name};
      result.insert(result.end() - 1, let(name, value));
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

/// Follows one iteration, with each scalar as an expression of the states at its start.
class IterationFollower {
 public:
  explicit IterationFollower(const std::vector<Expr>& states) {
    for (const Expr& state : states) {
      values_[state->name] = state;
      states_.insert(state->name);
      if (is_float(state->type)) float_states_.insert(state->name);
    }
  }

  Block lets;                 ///< Those that do not depend on a state, which are kept.
  bool is_followed = true;    ///< False if the iteration reads back an array, or its values grow too large.
  bool floats_steer = false;  ///< A float state decides which elements are touched.

  void follow(const Block& block, bool conditional = false) {
    for (const Stmt& stmt : block) {
      if (!is_followed) return;
      match(
          stmt, [&](const Let& value) { define(value, conditional); },
          [&](const Decl& decl) {
            if (decl.buffer.shape.empty()) values_[decl.buffer.name] = constant(decl.buffer.type, 0);
          },
          [&](const Store& store) { follow(store); }, [&](const If& branch) { follow(branch); }, [](const auto&) {});
    }
  }

  const Expr& value_of(const Expr& state) const { return values_.at(state->name); }

 private:
  Expr current(const Expr& expr) {
    const Expr result = rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::load && node->op != Op::variable) return node;
      if (written_.contains(node->name)) is_followed = false;
      const auto steers = [&](const Expr& subscript) { return mentions_any(subscript, float_states_); };
      floats_steer = floats_steer || std::ranges::any_of(node->args, steers);
      return values_.contains(node->name) ? values_.at(node->name) : node;
    });
    if (is_too_large(result)) is_followed = false;
    return is_followed ? result : expr;
  }

  void define(const Let& value, bool conditional) {
    const Expr known = current(value.value);
    if (conditional || mentions_any(known, states_)) {
      values_[value.name] = known;
    } else {
      lets.push_back({Let{value.name, known}});
    }
  }

  void follow(const Store& store) {
    const Expr value = current(store.combine ? binary(*store.combine, store.target, store.value) : store.value);
    for (const Expr& subscript : store.target->args)
      floats_steer = mentions_any(current(subscript), float_states_) || floats_steer;
    if (values_.contains(store.target->name)) {
      values_[store.target->name] = value;
    } else {
      written_.insert(store.target->name);
    }
  }

  void follow(const If& branch) {
    const Expr condition = current(branch.condition);
    floats_steer = floats_steer || mentions_any(condition, float_states_);
    const Substitution before = values_;
    follow(branch.then, true);
    const Substitution then = std::exchange(values_, before);
    follow(branch.otherwise, true);
    const Substitution otherwise = std::exchange(values_, before);
    for (auto& [name, value] : values_) {
      value =
          then.at(name) == otherwise.at(name) ? then.at(name) : select(condition, then.at(name), otherwise.at(name));
      if (is_too_large(value)) is_followed = false;
    }
  }

  Substitution values_;
  std::set<std::string> states_;
  std::set<std::string> float_states_;
  std::set<std::string> written_;
};

/// The arrays that are only stored at a counter's place, in a block that also advances the counter. No two iterations
/// then meet in them.
std::set<std::string> appended_arrays(const For& loop, const std::vector<Expr>& states) {
  std::set<std::string> varying = definitions_in(loop.body);
  varying.merge(effects_of(loop.body).writes);
  varying.insert(loop.index->name);
  std::map<std::string, int> stores;
  std::vector<const Block*> blocks = {&loop.body};
  visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt)) ++stores[store->target->name];
    for (const Block* inner : blocks_of(stmt)) blocks.push_back(inner);
  });
  const auto follows = [&](const Expr& subscript, const Expr& counter) {
    std::vector<Linear::Term> terms = linear_form(subscript).terms;
    std::erase_if(terms, [&](const Linear::Term& term) { return !mentions_any(term.factor, varying); });
    return terms.size() == 1 && unwidened(terms[0].factor) == counter && std::abs(terms[0].coefficient) == 1;
  };
  std::set<std::string> arrays;
  for (const Block* block : blocks) {
    for (const Stmt& stmt : *block) {
      const auto* advance = as<Store>(stmt);
      if (advance == nullptr || advance->combine != Op::add || std::abs(as_integer(advance->value).value_or(0)) != 1 ||
          std::ranges::count(states, advance->target) == 0 || stores.at(advance->target->name) != 1) {
        continue;
      }
      visit(*block, [&](const Stmt& inner) {
        const auto* store = as<Store>(inner);
        if (store == nullptr || store->combine || accesses_to(loop.body, store->target->name).size() != 1) return;
        if (std::ranges::any_of(store->target->args, [&](const Expr& at) { return follows(at, advance->target); }))
          arrays.insert(store->target->name);
      });
    }
  }
  return arrays;
}

/// Whether the iterations would be independent if each were told its states.
bool shares_only_states(const For& loop, const std::vector<Expr>& states, const Facts& facts) {
  const std::set<std::string> appended = appended_arrays(loop, states);
  For told = loop;
  told.body = rewrite(loop.body, [&](Stmt stmt) -> Block {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || !appended.contains(store->target->name)) return {std::move(stmt)};
    return {};
  });
  for (const Expr& state : states) told.body.insert(told.body.begin(), declare(state->name, state->type));
  return carried_by({told}, facts.premises).kind == LoopKind::map;
}

}  // namespace

std::optional<Recurrence> match_recurrence(const Block& nest, const Facts& facts, Names& names) {
  const auto is_in_order = [](const For& loop) { return loop.kind == LoopKind::sequential; };
  if (nest.size() != 1 || !any_loop(nest, is_in_order) || has_binding(nest[0])) return std::nullopt;
  auto found = outline_recurrence(with_loads_unconditional(nest, facts), facts);
  if (!found || !inline_early_lets(*found, effects_of(nest).writes)) return std::nullopt;
  const std::vector<Expr> states = gather_states(*found, names);
  if (states.empty() || states.size() > most_carried_states) return std::nullopt;
  Block& body = found->loop.body;
  body = with_stores_forwarded(body, names);

  IterationFollower follower(states);
  follower.follow(body);
  if (!follower.is_followed) return std::nullopt;
  found->lets = follower.lets;
  std::set<std::string> state_names;
  for (const Expr& element : states) state_names.insert(element->name);
  for (const Expr& element : states) {
    const auto state = as_step(element, follower.value_of(element));
    if (!state) return std::nullopt;
    for (const Expr& part : {state->term, state->scale, state->reset}) {
      if (mentions_any(part, state_names)) return std::nullopt;
    }
    found->states.push_back(*state);
    found->may_overflow = found->may_overflow || may_overflow(*state);
  }

  const auto without_states = [&](std::set<std::string> buffers) {
    std::erase_if(buffers, [&](const std::string& name) { return state_names.contains(name); });
    return buffers;
  };
  const std::set<std::string> early = without_states(definitions_in(found->before));
  const auto is_early = [&](const Expr& node) { return node->op != Op::call && early.contains(node->name); };
  if (any_node(body, is_early) || any_node(found->after, is_early)) return std::nullopt;
  // A tile is loaded before `before` has run, and a second run needs what the first one read.
  std::set<std::string> arrays_read;
  visit(body, [&](const Stmt& stmt) {
    visit_loads(stmt, [&](const Expr& node) {
      if (node->op == Op::load) arrays_read.insert(node->name);
    });
    if (as<Store>(stmt) != nullptr && as<Store>(stmt)->combine) arrays_read.insert(as<Store>(stmt)->target->name);
  });
  arrays_read = without_states(arrays_read);
  for (const std::string& local : definitions_in(body)) arrays_read.erase(local);
  if (meet(arrays_read, effects_of(found->before).writes)) return std::nullopt;
  if (found->may_overflow && (follower.floats_steer || meet(arrays_read, effects_of(body).writes))) return std::nullopt;
  return shares_only_states(found->loop, states, facts) ? found : std::nullopt;
}

}  // namespace warploom
