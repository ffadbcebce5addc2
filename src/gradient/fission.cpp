#include "gradient/fission.h"

#include <algorithm>

#include "analysis/graph/nodes.h"
#include "gradient/definitions.h"
#include "gradient/prune.h"
#include "gradient/saving.h"

namespace warploom::gradient {
namespace {

/// The gates of a recurrent layer are a few times as large as its state.
constexpr std::int64_t most_states_a_tape = 4;

class LoopSplitter {
 public:
  /// `stretches` is the loop around this one, if this one takes a stretch of steps. It receives the new arrays.
  LoopSplitter(const Step& loop, Step* stretches, Symbols& symbols)
      : loop_(loop),
        stretches_(stretches),
        trips_{loop.counter.name, stretches != nullptr ? loop.most_trips : loop.counter.extent},
        symbols_(symbols) {
    const NameSet reads = reads_of(loop);
    for (const std::string& array : writes_of(loop)) (reads.contains(array) ? carried_ : outputs_).insert(array);
  }

  /// The loop and the steps that follow it. Empty if it is best left whole.
  Steps run(std::vector<Buffer> parameters, NameSet& tapes) {
    if (!is_plain()) return {};
    const Steps chain = live_steps({loop_}, carried_);
    NameSet in_order = carried_;
    for (const Step& step : chain.empty() ? Steps() : chain[0].body) {
      if (meet(reads_of(step), in_order)) in_order.insert(step.target->name);
    }
    Steps rest = live_steps(without_writes(loop_.body, in_order), outputs_);
    const auto sums = [](const Step& step) {
      return step.kind == Step::Kind::define && step.combine && !indices_not_in(step.target, step.indices).empty();
    };
    const auto scatters = [](const Step& step) { return std::ranges::any_of(step.target->args, has_load); };
    if (std::ranges::none_of(rest, sums) && std::ranges::none_of(rest, scatters)) return {};

    for (const std::string& array : carried_) {
      Buffer most = for_each_trip(array);
      most.shape.emplace_back(most_states_a_tape);
      parameters.push_back(std::move(most));
    }
    NameSet taped;
    for (const Step& step : rest)
      std::ranges::set_intersection(reads_of(step), in_order, std::inserter(taped, taped.end()));
    const auto fits = [&](const std::string& array) {
      return (stretches_ != nullptr || stays_small(for_each_trip(array), parameters, symbols_)) &&
             (!carried_.contains(array) || is_read_first(array, in_order));
    };
    if (!std::ranges::all_of(taped, fits)) return {};

    // The temporaries of the steps that leave get an axis too, which only matrix products are worth at any size.
    const auto is_large = [&](const std::string& array) {
      return loop_.locals.contains(array) && !stays_small(for_each_trip(array), parameters, symbols_);
    };
    const bool has_product = std::ranges::any_of(rest, [](const Step& step) { return is_matrix_product(step); });
    if (!has_product && stretches_ == nullptr && std::ranges::any_of(writes_of(rest), is_large)) return {};

    Step loop = chain.empty() ? Step{.kind = Step::Kind::loop, .counter = loop_.counter} : chain[0];
    for (const std::string& array : taped) {
      const std::string& tape = *tapes.insert(with_axis(array, array + "_tape", rest)).first;
      add_save(array, tape, loop.body);
    }
    rest = with_sums_joined(std::move(rest));
    for (const std::string& array : writes_of(rest)) {
      if (loop_.locals.contains(array)) with_axis(array, array, rest);
    }
    for (Step& step : rest) {
      step.indices.insert(step.indices.begin(), trips_);
      if (trips_.extent != loop_.counter.extent)
        step.guards.insert(step.guards.begin(),
                           {less(variable(trips_.name), loop_.counter.extent), Guard::Kind::range});
    }
    rest.insert(rest.begin(), std::move(loop));
    return rest;
  }

 private:
  /// Whether each temporary has one definition, and iterations do not replace each other's outputs.
  [[nodiscard]] bool is_plain() const {
    std::map<std::string, int> writers;
    for (const Step& step : loop_.body) {
      if (!step.target) return false;
      ++writers[step.target->name];
    }
    const auto picks_slice = [&](const Guard& guard) {
      return guard.is_range() && guard.test->op == Op::equal &&
             slope_along(guard.test->args[1], loop_.counter.name).value_or(0) != 0;
    };
    return symbols_.is_uniform(trips_.extent) && std::ranges::all_of(loop_.body, [&](const Step& step) {
             const std::string& array = step.target->name;
             if (loop_.locals.contains(array)) return step.kind == Step::Kind::define && writers.at(array) == 1;
             if (carried_.contains(array)) return true;
             return step.kind == Step::Kind::update &&
                    (step.combine || (writers.at(array) == 1 && std::ranges::any_of(step.guards, picks_slice)));
           });
  }

  /// Whether the steps that leave the loop read the array only as their iteration finds it.
  [[nodiscard]] bool is_read_first(const std::string& array, const NameSet& in_order) const {
    const auto write = std::ranges::find_if(loop_.body, [&](const Step& step) { return step.target->name == array; });
    return std::none_of(write, loop_.body.end(), [&](const Step& step) {
      return !in_order.contains(step.target->name) && reads_of(step).contains(array);
    });
  }

  [[nodiscard]] Buffer for_each_trip(const std::string& array) const {
    Buffer buffer = symbols_.arrays.at(array);
    buffer.shape.insert(buffer.shape.begin(), trips_.extent);
    return buffer;
  }

  [[nodiscard]] Expr at_trip(const Expr& element, const std::string& array) const {
    std::vector<Expr> subscripts = element->args;
    subscripts.insert(subscripts.begin(), variable(loop_.counter.name));
    return load(array, element->type, std::move(subscripts));
  }

  /// Has the steps use a new array with an axis for the counter, and returns its name.
  std::string with_axis(const std::string& array, const std::string& stem, Steps& steps) {
    const Buffer buffer = for_each_trip(array);
    std::string name = symbols_.new_array(stem, buffer.type, buffer.shape);
    if (stretches_ != nullptr) stretches_->locals.insert(name);
    const auto moved = [&](const Expr& part) {
      return part->op == Op::load && part->name == array ? at_trip(part, name) : part;
    };
    for (Step& step : steps) {
      map_reads(step, [&](const Expr& expr) { return rewrite(expr, moved); });
      step.target = moved(step.target);
    }
    return name;
  }

  void add_save(const std::string& array, const std::string& tape, Steps& body) {
    const Expr element = symbols_.element_of(array);
    const auto definition = std::ranges::find_if(body, [&](const Step& step) { return step.target->name == array; });
    body.insert(carried_.contains(array) ? body.begin() : definition + 1,
                {Step::Kind::update, symbols_.axes_of(array), {}, at_trip(element, tape), element, {}, loop_.span});
  }

  /// A sum that is only added to an output, as a weight's gradient is, becomes one sum over all iterations.
  [[nodiscard]] Steps with_sums_joined(Steps steps) const {
    for (Step& update : steps) {
      if (update.kind != Step::Kind::update || update.combine != Op::add || update.value->op != Op::load) continue;
      const std::string& array = update.value->name;
      const auto sum = std::ranges::find_if(steps, [&](const Step& step) { return step.target->name == array; });
      if (sum == steps.end() || sum->kind != Step::Kind::define || sum->combine != Op::add ||
          !covers_array(sum->target, sum->indices, symbols_))
        continue;
      const Substitution point = indices_at(sum->target, update.value);
      std::erase_if(update.guards, [](const Guard& guard) { return guard.kind == Guard::Kind::reached; });
      for (const Guard& guard : sum->guards) add_guards(update.guards, substitute(guard.test, point), guard.kind);
      std::ranges::copy(indices_not_in(sum->target, sum->indices), std::back_inserter(update.indices));
      update.value = substitute(sum->value, point);
    }
    return live_steps(std::move(steps), outputs_);
  }

  const Step& loop_;
  Step* stretches_;
  Index trips_;
  Symbols& symbols_;
  NameSet carried_;
  NameSet outputs_;
};

/// Whether the step is a loop whose last step is a reverse loop of a few trips at most.
bool ends_in_stretch(const Step& step) {
  if (step.body.empty()) return false;
  const Step& last = step.body.back();
  return last.kind == Step::Kind::loop && last.backwards && last.most_trips && as_integer(last.most_trips);
}

void narrow_tape(const std::string& tape, Reversed& whole, Symbols& symbols) {
  Type type = Type::none;
  for (const Step& step : whole.backward) {
    visit_reads(step, [&](const Expr& part) {
      const bool rounds = part->op == Op::cast && (part->type == Type::bf16 || part->type == Type::f16);
      if (rounds && part->args[0]->op == Op::load && part->args[0]->name == tape && part->args[0]->type == Type::f32)
        type = part->type;
    });
  }
  if (type == Type::none || sensitive_arrays(whole.backward).contains(tape)) return;
  symbols.arrays.at(tape).type = type;
  const auto narrowed = [&](const Expr& part) {
    if (part->op == Op::cast && part->type == type && unwidened(part->args[0])->type == type)
      return unwidened(part->args[0]);
    return part->op == Op::load && part->name == tape ? cast(Type::f32, load(tape, type, part->args)) : part;
  };
  for (Steps* steps : {&whole.forward, &whole.backward}) {
    for (Step& step : *steps) map_reads(step, [&](const Expr& expr) { return rewrite(expr, narrowed); });
    store_in(*steps, tape, load(tape, type));
  }
}

}  // namespace

void split_reverse_loops(Reversed& whole, const std::vector<Buffer>& parameters, Symbols& symbols) {
  NameSet tapes;
  Steps backward;
  for (Step& step : whole.backward) {
    Steps parts = step.kind == Step::Kind::loop ? LoopSplitter(step, nullptr, symbols).run(parameters, tapes) : Steps();
    if (parts.empty() && ends_in_stretch(step)) {
      NameSet short_tapes;
      Steps inner = LoopSplitter(step.body.back(), &step, symbols).run(parameters, short_tapes);
      if (!inner.empty()) step.body.pop_back();
      std::ranges::move(inner, std::back_inserter(step.body));
    }
    if (parts.empty()) parts.push_back(std::move(step));
    std::ranges::move(parts, std::back_inserter(backward));
  }
  whole.backward = std::move(backward);
  const NameSet outermost = writes_of(whole.forward);
  for (const auto& [tape, loop] : whole.tapes) {
    if (outermost.contains(tape) && !whole.checkpoints.contains(tape)) tapes.insert(tape);
  }
  for (const std::string& tape : tapes) narrow_tape(tape, whole, symbols);
}

}  // namespace warploom::gradient
