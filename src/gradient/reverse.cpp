#include "gradient/reverse.h"

#include <algorithm>
#include <utility>

#include "analysis/graph/nodes.h"
#include "gradient/activity.h"
#include "gradient/adjoints.h"
#include "gradient/formulas.h"
#include "gradient/shifts.h"
#include "gradient/solve.h"
#include "gradient/tapes.h"

namespace warploom::gradient {
namespace {

NameSet keys_of(const std::map<std::string, std::string>& map) {
  NameSet keys;
  for (const auto& [key, value] : map) keys.insert(key);
  return keys;
}

NameSet united(NameSet a, const NameSet& b) {
  a.insert(b.begin(), b.end());
  return a;
}

void add_idle_extremes(const Steps& steps, const NameSet& kept, NameSet& idle) {
  idle.merge(idle_extremes(steps, kept));
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::loop) add_idle_extremes(step.body, writes_of(step), idle);
  }
}

/// Whether the loop writes the array only by handing a new version to its next iteration.
bool is_handed_over(const Step& loop, const std::string& array) {
  return std::ranges::all_of(
      loop.body, [&](const Step& step) { return step.kind == Step::Kind::define || !writes_of(step).contains(array); });
}

// Reversing a step starts from memory as that step left it, and ends with memory as that step found it. A loop's
// iteration restores its first state from a tape, computes its own temporaries again, and then reverses its steps.
class Reverser {
 public:
  Reverser(const Steps& steps, const Ends& ends, Symbols& symbols)
      : ends_(ends),
        symbols_(symbols),
        plain_(united(surely_used(steps, keys_of(ends.seeds)), keys_of(ends.gradients))),
        adjoints_(symbols, plain_) {
    NameSet idle;
    add_idle_extremes(steps, keys_of(ends.seeds), idle);
    active_ = active_arrays(steps, keys_of(ends.gradients), keys_of(ends.seeds), idle);
  }

  Reversed run(const Steps& steps) {
    for (const auto& [array, seed] : ends_.seeds) {
      const Expr element = symbols_.element_of(array);
      if (active_.contains(array)) adjoints_.add(array, times({}, load(seed, element->type, element->args)));
    }
    Level top = {steps, nullptr, StepWriter(symbols_, steps, nullptr), writes_of(steps)};
    levels_.push_back(&top);
    Steps forward = reverse_block({});
    for (const auto& [parameter, result] : ends_.gradients) {
      const Expr element = symbols_.element_of(parameter);
      const std::vector<Index>& axes = symbols_.axes_of(parameter);
      std::vector<Term> terms = adjoints_.terms_at(element, axes);
      for (Term& term : terms) term = writer().normalised(std::move(term), axes);
      const Expr value = terms.empty() ? Expr(0) : whole_value_of(merged(std::move(terms)), wide(element->type));
      writer().span = last_reads_[parameter];
      writer().add(
          {Step::Kind::define, axes, {}, load(result, element->type, element->args), cast(element->type, value)});
    }
    return {std::move(forward), std::move(top.writer.steps), std::move(tapes_)};
  }

 private:
  /// A block that is being reversed.
  struct Level {
    const Steps& steps;
    const Step* loop;  ///< Around it, or null.
    StepWriter writer;
    NameSet writes;

    [[nodiscard]] bool owns(const std::string& array) const { return loop == nullptr || loop->locals.contains(array); }
  };

  StepWriter& writer() { return levels_.back()->writer; }

  /// The block in which the array's gradient starts from zero.
  StepWriter& home_of(const std::string& array) {
    const auto writes = [&](const Level* level) { return level->loop == nullptr || level->writes.contains(array); };
    return (*std::find_if(levels_.rbegin(), levels_.rend(), writes))->writer;
  }

  bool is_overwritten(const std::string& array) {
    const auto [entry, is_new] = overwritten_.try_emplace(array);
    if (is_new) {
      const Level& home =
          **std::find_if(levels_.rbegin(), levels_.rend(), [&](const Level* level) { return level->owns(array); });
      // The premises of the loops inside would tie two iterations together.
      Symbols outside = symbols_;
      outside.premises.resize(size_premises_);
      entry->second =
          overwrites_value(home.steps, array, [&](const Expr& value) { return is_active(value, active_); }, outside);
    }
    return entry->second;
  }

  /// Returns the forward steps that the reverse ones need. Those leave the arrays in `unwritten` as they are.
  Steps reverse_block(const NameSet& unwritten) {
    const Level& level = *levels_.back();
    std::map<std::string, std::size_t> last_reads;
    for (std::size_t at = 0; at < level.steps.size(); ++at) {
      for (const std::string& array : reads_of(level.steps[at])) last_reads[array] = at;
    }
    Steps forward;
    for (std::size_t at = level.steps.size(); at-- > 0;) {
      const Step& step = level.steps[at];
      writer().span = step.span;
      // What an iteration writes for later ones need not be written again.
      NameSet skipped = unwritten;
      for (const std::string& array : writes_of(step)) {
        const bool is_read = last_reads.contains(array) && last_reads.at(array) + (step.target ? 0 : 1) > at;
        if (!level.owns(array) && !is_read) skipped.insert(array);
      }
      const Steps own = step.kind == Step::Kind::loop ? reverse_loop(step, skipped) : reverse_statement(step, skipped);
      forward.insert(forward.end(), own.rbegin(), own.rend());
    }
    std::ranges::reverse(forward);
    return forward;
  }

  /// Restores what the step overwrites of the array, and returns the step that saves that.
  Step undo(const std::string& array, const Step& step) {
    Snapshot snapshot = snapshot_of(array, {step}, nullptr, symbols_);
    writer().locals.insert(snapshot.copy);
    adjoints_.before_write({array}, writer());
    writer().add(std::move(snapshot.restore));
    return snapshot.save;
  }

  /// Whether anything may still read the array as it was before the step.
  bool is_read_before(const std::string& array, const Step& step) {
    const Level& level = *levels_.back();
    const Step* end = step.kind == Step::Kind::loop ? &step : &step + 1;
    return !level.owns(array) || std::any_of(level.steps.data(), end, [&](const Step& other) {
      return reads_of(other).contains(array) ||
             (other.combine && other.kind == Step::Kind::define && other.target->name == array);
    });
  }

  Steps reverse_statement(const Step& step, const NameSet& skipped) {
    Steps forward;
    const Steps run = without_writes({step}, skipped);
    for (const std::string& array : step.kind == Step::Kind::define ? NameSet() : writes_of(run)) {
      if (is_read_before(array, step)) forward.push_back(undo(array, step));
    }
    forward.insert(forward.end(), run.begin(), run.end());
    if (!step.target || !active_.contains(step.target->name)) return forward;

    const std::string& array = step.target->name;
    const bool passes = is_active(step.value, active_);
    const bool clears = step.kind == Step::Kind::update && !step.combine && is_overwritten(array);
    if (clears) adjoints_.store(array, writer(), writer());
    std::vector<Term> terms = passes ? adjoints_.terms_at(step.target, step.indices) : std::vector<Term>();
    if (step.kind == Step::Kind::define) adjoints_.clear(array);
    if (clears) {
      for (Term& term : terms) term = held_at(std::move(term), step);
      adjoints_.clear_elements(step, writer());
    }
    if (terms.empty()) return forward;
    const NameSet none;
    const NameSet& results = levels_.size() == 1 ? ends_.results : none;
    add_all(contributions_of(step, std::move(terms), active_, results, writer(), symbols_),
            indices_in(step.target, step.indices));
    return forward;
  }

  /// The gradient of the step's target, as it is before those elements are zeroed.
  Term held_at(Term term, const Step& step) {
    term.guards.insert(term.guards.begin(), step.guards.begin(), step.guards.end());
    return adjoints_.detached(std::move(term), adjoints_.memory_of(step.target->name), step.indices, writer());
  }

  void add_all(std::vector<Contribution> contributions, const std::vector<Index>& positions) {
    std::vector<Contribution> scatters;
    NameSet changing;
    for (auto& [element, term, indices] : contributions) {
      const std::string& array = element->name;
      const bool is_final = ends_.gradients.contains(array);
      last_reads_[array] = writer().span;
      if (std::optional<Gathered> own = gathered(element, term, indices, positions, symbols_)) {
        std::vector<Index> all = symbols_.axes_of(array);
        all.insert(all.end(), own->summed.begin(), own->summed.end());
        const std::optional<Guards> guards = needed_guards(own->term.guards, all, symbols_);
        if (!guards) continue;
        own->term.guards = *guards;
        adjoints_.add(array, writer().summed("d_" + array, std::move(own->term), all, own->summed, is_final));
        continue;
      }
      // An index that the guards tie to the others stays in the scatter, whose loops can follow them.
      const Guards ties = without_segments(term.guards, indices_not_in(element, indices));
      const std::vector<Index> over = indices_not_in(bundle({element, test_of(ties)}), indices);
      term = writer().summed("d_" + array, std::move(term), indices, over, is_final);
      scatters.push_back({element, std::move(term), indices_not_in(bundle(variables_of(over)), indices)});
      changing.merge(adjoints_.memory_of(array));
    }
    for (auto& [element, term, indices] : scatters)
      term = adjoints_.detached(std::move(term), changing, indices, writer());
    for (const auto& [element, term, indices] : scatters)
      adjoints_.scatter(element, term, indices, writer(), home_of(element->name));
  }

  Steps reverse_loop(const Step& loop, const NameSet& skipped) {
    const NameSet reads = reads_of(loop);
    const NameSet writes = writes_of(loop);
    NameSet unwritten = skipped;
    NameSet restored;
    for (const std::string& array : writes) {
      if (skipped.contains(array)) continue;
      // An array whose elements are final once they are read serves as its own tape.
      if (!writes_after_read({loop}, array, symbols_)) {
        unwritten.insert(array);
      } else if (!is_handed_over(loop, array)) {
        restored.insert(array);
      }
    }

    // The gradients of the arrays that iterations hand on go through memory. Those of other arrays wait outside.
    NameSet carried;
    NameSet changing = restored;
    std::map<std::string, std::vector<Term>> waiting;
    for (const std::string& array : united(reads, writes)) {
      if (!active_.contains(array)) continue;
      if (writes.contains(array) && (reads.contains(array) || is_overwritten(array))) {
        adjoints_.store(array, writer(), home_of(array));
        carried.insert(array);
      }
      if (reads.contains(array) || carried.contains(array)) changing.merge(adjoints_.memory_of(array));
    }
    adjoints_.before_write(changing, writer());
    for (const std::string& array : active_) {
      const bool is_outer = !loop.locals.contains(array) && !writes.contains(array);
      if (is_outer && (reads.contains(array) || symbols_.uniform.contains(array)))
        waiting[array] = adjoints_.take_formulas(array);
    }

    Step forward = without_writes({loop}, skipped)[0];
    std::vector<Contribution> slices;
    writer().add(reverse_iteration(loop, unwritten, carried, waiting, forward, slices));
    for (auto& [array, terms] : waiting) {
      for (Term& term : terms) adjoints_.add(array, std::move(term));
    }
    add_all(std::move(slices), {});

    Steps steps;
    for (const std::string& array : writes) {
      if (!skipped.contains(array) && !restored.contains(array) && is_read_before(array, loop))
        steps.push_back(undo(array, loop));
    }
    steps.push_back(std::move(forward));
    return steps;
  }

  /// The reverse loop. The steps that fill its tapes join `forward`.
  Step reverse_iteration(const Step& loop, const NameSet& unwritten, const NameSet& carried,
                         const std::map<std::string, std::vector<Term>>& waiting, Step& forward,
                         std::vector<Contribution>& slices) {
    const InsideLoop inside(symbols_, loop);
    StepWriter& outer = writer();
    Level level = {loop.body, &loop, StepWriter(symbols_, loop.body, &loop.locals), writes_of(loop.body)};
    levels_.push_back(&level);
    const Steps again = reverse_block(unwritten);
    for (const auto& [array, terms] : waiting) hand_out(array, loop, outer, slices);
    for (const std::string& array : carried) adjoints_.store(array, writer(), writer());
    levels_.pop_back();

    Step back = {.kind = Step::Kind::loop, .span = loop.span, .counter = loop.counter, .most_trips = loop.most_trips};
    back.backwards = true;
    back.locals = united(loop.locals, level.writer.locals);
    for (const std::string& array : loop.locals) {
      back.locals.merge(adjoints_.memory_of(array));
      adjoints_.forget(array);
    }
    back.body = again;
    back.body.insert(back.body.end(), level.writer.steps.begin(), level.writer.steps.end());
    for (const std::string& array : writes_of(loop)) {
      if (unwritten.contains(array)) continue;
      const Snapshot tape = snapshot_of(array, loop.body, &loop, symbols_);
      outer.locals.insert(tape.copy);
      tapes_[tape.copy] = {.span = loop.span, .counter = loop.counter, .most_trips = loop.most_trips};
      forward.body.insert(forward.body.begin(), tape.save);
      if (!is_handed_over(loop, array)) {
        back.body.insert(back.body.begin(), tape.restore);
        continue;
      }
      for (Step& step : back.body)
        map_reads(step, [&](const Expr& expr) { return from_tape(expr, array, tape.save.target); });
    }
    return back;
  }

  static Expr from_tape(const Expr& expr, const std::string& array, const Expr& tape) {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op != Op::load || part->name != array) return part;
      std::vector<Expr> subscripts = part->args;
      subscripts.insert(subscripts.begin(), tape->args[0]);
      return with_args(tape, std::move(subscripts));
    });
  }

  /// Ends an iteration's share of the gradient of an array that the loop only reads. Where each iteration has a slice
  /// of its own, that is stored once, and joins the gradient after the loop. All else is added in memory.
  void hand_out(const std::string& array, const Step& loop, StepWriter& outer, std::vector<Contribution>& slices) {
    const std::vector<Index>& axes = symbols_.axes_of(array);
    const std::string& counter = loop.counter.name;
    const auto picks_slice = [&](const Guard& guard) {
      if (!guard.is_range() || guard.test->op != Op::equal || !plain_.contains(array)) return false;
      const std::int64_t slope = slope_along(guard.test->args[1], counter).value_or(0);
      return std::ranges::count(axes, guard.test->args[0]->name, &Index::name) > 0 && std::abs(slope) == 1 &&
             symbols_.is_uniform(
                 bundle({simplify(guard.test->args[1] - variable(counter) * slope), loop.counter.extent}));
    };
    std::vector<std::pair<Guard, std::vector<Term>>> groups;
    bool is_added = false;
    for (Term& term : adjoints_.take_formulas(array)) {
      const auto guard = std::ranges::find_if(term.guards, picks_slice);
      const auto moves = [&](const Guard& each) {
        return each.is_range() && each.test->op == Op::equal && !symbols_.is_uniform(each.test->args[1]);
      };
      if (guard == term.guards.end() || std::ranges::count_if(term.guards, moves) > 1) {
        adjoints_.add(array, std::move(term));
        is_added = true;
        continue;
      }
      auto group = std::ranges::find(groups, guard->test, [](const auto& each) { return each.first.test; });
      if (group == groups.end()) group = groups.emplace(groups.end(), *guard, std::vector<Term>());
      term.guards.erase(guard);
      group->second.push_back(std::move(term));
    }
    for (auto& [guard, terms] : groups) {
      const Type type = wide(symbols_.arrays.at(array).type);
      const std::string name = outer.new_local("d_" + array, type, symbols_.arrays.at(array).shape);
      const Expr element = load(name, type, variables_of(axes));
      // The whole slice is stored, even where a term has only one element.
      writer().add(
          {Step::Kind::update, axes, {guard}, element, cast(type, whole_value_of(merged(std::move(terms)), type))});

      std::vector<Index> indices = {symbols_.new_index(counter, loop.counter.extent)};
      std::vector<Expr> subscripts;
      for (const Index& axis : axes) {
        if (axis.name != guard.test->args[0]->name) indices.push_back(symbols_.new_index(axis.name, axis.extent));
        subscripts.push_back(axis.name != guard.test->args[0]->name
                                 ? variable(indices.back().name)
                                 : substitute(guard.test->args[1], {{counter, variable(indices[0].name)}}));
      }
      slices.push_back({load(array, type, subscripts), {.factors = {with_args(element, subscripts)}}, indices});
    }
    if (is_added) adjoints_.store(array, writer(), home_of(array));
  }

  const Ends& ends_;
  Symbols& symbols_;
  std::size_t size_premises_ = symbols_.premises.size();
  NameSet plain_;
  Adjoints adjoints_;
  NameSet active_;
  std::vector<Level*> levels_;
  std::map<std::string, bool> overwritten_;
  std::map<std::string, SourceSpan> last_reads_;
  std::map<std::string, Step> tapes_;
};

}  // namespace

Reversed reversed(const Steps& steps, const Ends& ends, Symbols& symbols) {
  return Reverser(steps, ends, symbols).run(steps);
}

}  // namespace warploom::gradient
