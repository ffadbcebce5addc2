#include "gradient/prune.h"

#include <algorithm>

#include "analysis/graph/nodes.h"

namespace warploom::gradient {
namespace {

/// `live` holds the arrays that are read after the steps, and receives those that are read from their start on.
Steps live_part(Steps steps, NameSet& live) {
  Steps kept;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (!meet(writes_of(*step), live)) continue;
    if (step->kind == Step::Kind::loop) {
      Steps body;
      for (std::size_t known = 0; known != live.size();) {
        known = live.size();
        NameSet inside = live;
        body = live_part(step->body, inside);
        for (const std::string& own : step->locals) inside.erase(own);
        live.merge(inside);
      }
      step->body = std::move(body);
      live.merge(reads_of({.counter = step->counter}));
    } else {
      if (step->kind == Step::Kind::define) live.erase(step->target->name);
      live.merge(reads_of(*step));
    }
    kept.push_back(std::move(*step));
  }
  std::ranges::reverse(kept);
  return kept;
}

/// `locals` are the block's own arrays, or null if all are.
void drop_copies(Steps& steps, const NameSet* locals, const NameSet& fixed, const Symbols& symbols) {
  const auto is_own = [&](const std::string& array) { return locals == nullptr || locals->contains(array); };
  std::map<std::string, std::size_t> last_writes;
  std::map<std::string, std::size_t> first_writes;
  std::map<std::string, int> readers;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    drop_copies(steps[at].body, &steps[at].locals, fixed, symbols);
    for (const std::string& array : reads_of(steps[at])) ++readers[array];
    for (const std::string& array : writes_of(steps[at])) {
      first_writes.try_emplace(array, at);
      last_writes[array] = at;
    }
  }
  std::vector<bool> dropped(steps.size());
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const Step copy = steps[at].kind == Step::Kind::define ? steps[at] : Step();
    if (!copy.target || copy.combine) continue;
    const Expr source = copy.value->op == Op::cast ? copy.value->args[0] : copy.value;
    const std::string& from = source->name;
    const std::string& to = copy.target->name;
    if (source->op != Op::load || source->args != copy.target->args || fixed.contains(from) || !is_own(from) ||
        !is_own(to) || !covers_array(source, copy.indices, symbols) || !last_writes.contains(from) ||
        last_writes.at(from) > at || first_writes.at(to) != at || last_writes.at(to) != at) {
      continue;
    }
    if (source == copy.value) {
      for (Step& step : steps) rename_array(step, from, to);
      readers[to] += readers[from] - 1;
    } else {
      bool is_plain = readers[from] == 1;
      visit_statements(steps, [&](const Step& step) {
        if (writes_of(step).contains(from)) is_plain = is_plain && step.target && !step.combine;
      });
      if (!is_plain) continue;
      store_in(steps, from, copy.target);
    }
    steps[at] = {.kind = Step::Kind::verbatim};
    dropped[at] = true;
  }
  Steps kept;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    if (!dropped[at]) kept.push_back(std::move(steps[at]));
  }
  steps = std::move(kept);
}

/// `locals` are the block's own arrays, or null if all are.
void drop_idle_axes(Steps& steps, const NameSet* locals, const NameSet& fixed, Symbols& symbols) {
  std::map<std::string, int> writers;
  for (const Step& step : steps) {
    for (const std::string& array : writes_of(step)) ++writers[array];
  }
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step->kind == Step::Kind::loop) {
      const InsideLoop inside(symbols, *step);
      drop_idle_axes(step->body, &step->locals, fixed, symbols);
    }
    if (step->kind != Step::Kind::define) continue;
    const std::string array = step->target->name;
    if (fixed.contains(array) || (locals != nullptr && !locals->contains(array)) || writers.at(array) > 1 ||
        !covers_array(step->target, step->indices, symbols)) {
      continue;
    }
    const std::vector<Index> idle =
        indices_not_in(bundle({step->value, test_of(step->guards)}), indices_in(step->target, step->indices));
    const std::vector<Index> rest = indices_not_in(bundle(variables_of(idle)), step->indices);
    if (idle.empty() || !is_safe(step->value, step->guards, rest, symbols)) continue;
    const std::vector<Expr> subscripts = step->target->args;
    const auto kept = [&]<class T>(const std::vector<T>& list) {
      std::vector<T> result;
      for (std::size_t axis = 0; axis < list.size(); ++axis) {
        if (!mentions(subscripts[axis], idle)) result.push_back(list[axis]);
      }
      return result;
    };
    // Only a subscript that is sure to be in bounds may go, since another is reported.
    bool is_plain = true;
    visit_statements({step + 1, steps.end()}, [&](const Step& reader) {
      visit_reads(reader, [&](const Expr& part) {
        if (part->op == Op::load && part->name == array)
          is_plain = is_plain && covers_array(part, reader.indices, symbols);
      });
    });
    if (!is_plain) continue;
    const auto shrunk = [&](const Expr& part) {
      return part->op == Op::load && part->name == array ? with_args(part, kept(part->args)) : part;
    };
    for (auto later = step + 1; later != steps.end(); ++later)
      map_reads(*later, [&](const Expr& expr) { return rewrite(expr, shrunk); });
    symbols.arrays.at(array).shape = kept(symbols.arrays.at(array).shape);
    symbols.axis_names[array] = kept(symbols.axis_names[array]);
    step->target = shrunk(step->target);
    step->indices = rest;
  }
}

}  // namespace

Steps without_idle_axes(Steps steps, const NameSet& fixed, Symbols& symbols) {
  drop_idle_axes(steps, nullptr, fixed, symbols);
  return steps;
}

void store_in(Steps& steps, const std::string& array, const Expr& copy) {
  for (Step& step : steps) {
    store_in(step.body, array, copy);
    if (!step.target || step.target->name != array) continue;
    step.target = with_args(copy, step.target->args);
    step.value = cast(copy->type, step.value);
  }
}

Steps live_steps(Steps steps, NameSet wanted) { return live_part(std::move(steps), wanted); }

Steps without_copies(Steps steps, const NameSet& fixed, const Symbols& symbols) {
  drop_copies(steps, nullptr, fixed, symbols);
  return steps;
}

}  // namespace warploom::gradient
