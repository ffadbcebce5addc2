#include "gradient/tapes.h"

#include <algorithm>

#include "analysis/graph/nodes.h"
#include "analysis/integer_sets.h"

namespace warploom::gradient {
namespace {

/// One question may put so many pairs of accesses to isl. Past that, they are taken to meet.
constexpr std::size_t most_access_pairs = 200;
constexpr std::int64_t steps_in_stretch = 32;

/// One access in the text, with the loops around it.
struct Touch {
  const Step* step = nullptr;
  std::vector<const Step*> loops;
  std::size_t position = 0;      ///< Of its step, in the order of the text.
  std::vector<Expr> subscripts;  ///< None if it may be any element.
};

using TouchFinder = std::function<std::vector<Expr>(const Step&)>;

void add_touches(const Steps& steps, const TouchFinder& find, Touch& place, std::vector<Touch>& touches) {
  for (const Step& step : steps) {
    place.step = &step;
    ++place.position;
    for (const Expr& element : find(step)) {
      touches.push_back(place);
      if (step.target) touches.back().subscripts = element->args;
    }
    place.loops.push_back(&step);
    add_touches(step.body, find, place, touches);
    place.loops.pop_back();
  }
}

/// The access's own indices and counters, as those of another run.
Substitution primes_for(const Touch& touch) {
  Substitution primes;
  for (const Index& index : touch.step->indices) primes[index.name] = variable(index.name + "'");
  for (const Step* loop : touch.loops) primes[loop->counter.name] = variable(loop->counter.name + "'");
  return primes;
}

void add_domain(const Touch& touch, const Substitution& primes, std::vector<Expr>& conditions) {
  std::vector<Index> indices = touch.step->indices;
  for (const Step* loop : touch.loops) indices.push_back(loop->counter);
  std::vector<Expr> own;
  for (const Index& index : indices)
    own.insert(own.end(), {less_equal(0, variable(index.name)), less(variable(index.name), index.extent)});
  for (const Guard& guard : touch.step->guards) own.push_back(guard.test);
  for (const Expr& condition : own) {
    if (!has_load(condition)) conditions.push_back(substitute(condition, primes));
  }
}

/// Whether `second` may touch an element after `first` has. With `at_once`, one step's own accesses count too.
bool may_follow(const Touch& first, const Touch& second, bool at_once, const Symbols& symbols) {
  const Substitution primes = primes_for(second);
  std::vector<Expr> conditions = symbols.premises;
  add_domain(first, {}, conditions);
  add_domain(second, primes, conditions);
  for (std::size_t axis = 0; axis < std::min(first.subscripts.size(), second.subscripts.size()); ++axis) {
    if (has_load(first.subscripts[axis]) || has_load(second.subscripts[axis])) continue;
    conditions.push_back(equal(first.subscripts[axis], substitute(second.subscripts[axis], primes)));
  }
  for (std::size_t depth = 0; depth < std::min(first.loops.size(), second.loops.size()); ++depth) {
    if (first.loops[depth] != second.loops[depth]) break;
    const std::string& counter = first.loops[depth]->counter.name;
    conditions.push_back(less(variable(counter), primes.at(counter)));
    if (may_hold(conditions) != Verdict::never) return true;
    conditions.back() = equal(variable(counter), primes.at(counter));
  }
  const bool is_later = first.position < second.position || (at_once && first.position == second.position);
  return is_later && may_hold(conditions) != Verdict::never;
}

bool any_follows(const Steps& steps, const TouchFinder& earlier, const TouchFinder& later, bool at_once,
                 const Symbols& symbols) {
  const auto touches_of = [&](const TouchFinder& find) {
    std::vector<Touch> touches;
    Touch place;
    add_touches(steps, find, place, touches);
    return touches;
  };
  const std::vector<Touch> firsts = touches_of(earlier);
  const std::vector<Touch> seconds = touches_of(later);
  if (firsts.size() * seconds.size() > most_access_pairs) return true;
  return std::ranges::any_of(firsts, [&](const Touch& first) {
    return std::ranges::any_of(seconds,
                               [&](const Touch& second) { return may_follow(first, second, at_once, symbols); });
  });
}

std::vector<Expr> written_element(const Step& step, const std::string& array) {
  if (step.kind == Step::Kind::loop || !writes_of(step).contains(array)) return {};
  return {step.target ? step.target : bundle({})};
}

/// For each axis of the array, the subscript that all the steps write it at, or an absent one.
std::vector<Expr> fixed_subscripts(const std::string& array, const Steps& steps, std::size_t rank) {
  NameSet varying = writes_of(steps);
  const std::function<void(const Steps&)> add_names = [&](const Steps& block) {
    for (const Step& step : block) {
      for (const Index& index : step.indices) varying.insert(index.name);
      if (step.kind == Step::Kind::loop) varying.insert(step.counter.name);
      varying.insert(step.locals.begin(), step.locals.end());
      add_names(step.body);
    }
  };
  add_names(steps);
  std::optional<std::vector<Expr>> fixed;
  visit_statements(steps, [&](const Step& step) {
    if (!writes_of(step).contains(array)) return;
    std::vector<Expr> own = step.target ? step.target->args : std::vector<Expr>(rank);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      // Only a guard may be what makes a load safe.
      if (!own[axis] || mentions_any(own[axis], varying) || (has_load(own[axis]) && !step.guards.empty()) ||
          (fixed && own[axis] != (*fixed)[axis])) {
        own[axis] = {};
      }
    }
    fixed = std::move(own);
  });
  return fixed.value_or(std::vector<Expr>(rank));
}

}  // namespace

bool writes_after_read(const Steps& steps, const std::string& array, const Symbols& symbols) {
  const TouchFinder reads = [&](const Step& step) {
    std::vector<Expr> elements;
    const auto add = [&](const Expr& part) {
      if (part->op == Op::load && part->name == array && std::ranges::count(elements, part) == 0)
        elements.push_back(part);
    };
    if (step.kind == Step::Kind::loop) {
      visit(step.counter.extent, add);
    } else {
      visit_reads(step, add);
    }
    return elements;
  };
  return any_follows(steps, reads, [&](const Step& step) { return written_element(step, array); }, true, symbols);
}

bool overwrites_value(const Steps& steps, const std::string& array, const std::function<bool(const Expr&)>& matters,
                      const Symbols& symbols) {
  const TouchFinder values = [&](const Step& step) {
    return step.value && matters(step.value) ? written_element(step, array) : std::vector<Expr>();
  };
  const TouchFinder replacements = [&](const Step& step) {
    return step.kind == Step::Kind::update && step.combine ? std::vector<Expr>() : written_element(step, array);
  };
  return any_follows(steps, values, replacements, false, symbols);
}

Snapshot snapshot_of(const std::string& array, const Steps& steps, const Step* loop, Symbols& symbols) {
  const Buffer buffer = symbols.arrays.at(array);
  std::vector<Expr> subscripts = fixed_subscripts(array, steps, buffer.shape.size());
  Step save = {.kind = loop != nullptr ? Step::Kind::update : Step::Kind::define, .span = steps.at(0).span};
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    Expr& subscript = subscripts[axis];
    if (subscript) {
      add_guards(save.guards, both(less_equal(0, subscript), less(subscript, buffer.shape[axis])), Guard::Kind::edge);
    } else {
      subscript = variable(save.indices.emplace_back(symbols.axes_of(array)[axis]).name);
    }
  }
  std::vector<Expr> shape = extents_of(save.indices);
  std::vector<Expr> place = variables_of(save.indices);
  if (loop != nullptr) {
    shape.insert(shape.begin(), loop->most_trips ? loop->most_trips : constant(Type::i64, 0));
    place.insert(place.begin(), variable(loop->counter.name));
  }
  const std::string copy = symbols.new_array(array + (loop != nullptr ? "_tape" : "_old"), buffer.type, shape);
  save.target = load(copy, buffer.type, place);
  save.value = load(array, buffer.type, subscripts);
  Step restore = save;
  std::swap(restore.target, restore.value);
  restore.kind = save.indices.size() == subscripts.size() ? Step::Kind::define : Step::Kind::update;
  return {copy, std::move(save), std::move(restore)};
}

Step in_stretches(Step loop, Symbols& symbols) {
  const Expr trips = loop.counter.extent;
  const Index stretch =
      symbols.new_index("stretch", binary(Op::floor_div, trips + (steps_in_stretch - 1), steps_in_stretch));
  const Expr first = variable(stretch.name) * steps_in_stretch;
  const Substitution counter = {{loop.counter.name, first + variable(loop.counter.name)}};
  for (Step& step : loop.body) map_reads(step, [&](const Expr& expr) { return simplify(substitute(expr, counter)); });
  loop.counter.extent = minimum(simplify(trips - first), steps_in_stretch);
  loop.most_trips = constant(Type::i64, steps_in_stretch);
  Step outer = {.kind = Step::Kind::loop, .span = loop.span, .counter = stretch, .most_trips = stretch.extent};
  outer.body.push_back(std::move(loop));
  return outer;
}

Step without_stretches(Step outer, const Index& counter) {
  Step loop = std::move(outer.body.back());
  outer.body.pop_back();
  const auto at_stretch = [&](Step& step, const Expr& stretch) {
    map_reads(step, [&](const Expr& expr) { return simplify(substitute(expr, {{outer.counter.name, stretch}})); });
  };
  for (Step& step : loop.body) at_stretch(step, constant(Type::i64, 0));
  const Expr trip = variable(counter.name);
  for (Step& save : outer.body) {
    at_stretch(save, udiv(trip, steps_in_stretch));
    save.guards.insert(save.guards.begin(), {equal(umod(trip, steps_in_stretch), 0), Guard::Kind::edge});
  }
  loop.body.insert(loop.body.begin(), outer.body.begin(), outer.body.end());
  loop.counter = counter;
  loop.most_trips = counter.extent;
  return loop;
}

}  // namespace warploom::gradient
