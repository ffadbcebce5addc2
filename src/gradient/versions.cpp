#include "gradient/versions.h"

#include <algorithm>

#include "analysis/graph/nodes.h"

namespace warploom::gradient {
namespace {

/// Whether no two points of the indices give the same element.
bool is_one_to_one(const Expr& element, const std::vector<Index>& indices) {
  return std::ranges::all_of(indices, [&](const Index& index) {
    return std::ranges::any_of(element->args, [&](const Expr& subscript) {
      return slope_along(subscript, index.name).value_or(0) != 0 && indices_in(subscript, indices).size() == 1;
    });
  });
}

/// The steps of one block.
class Versioner {
 public:
  /// `loop` is the one around the block, or null.
  Versioner(const Flattened& flat, Symbols& symbols, Step* loop) : flat_(flat), symbols_(symbols), loop_(loop) {}

  Steps run(const Steps& steps) {
    for (Step step : steps) {
      if (step.kind == Step::Kind::update) {
        add_store(std::move(step));
        continue;
      }
      if (step.kind == Step::Kind::loop) {
        const InsideLoop inside(symbols_, step);
        step.body = Versioner(flat_, symbols_, &step).run(step.body);
      }
      add_in_place(std::move(step));
    }
    for (Step& copy : hand_overs_) {
      copy.value = with_name(copy.target, latest.at(copy.target->name));
      steps_.push_back(std::move(copy));
    }
    return std::move(steps_);
  }

  std::map<std::string, std::string> latest;

 private:
  static Expr with_name(const Expr& element, const std::string& name) {
    return load(name, element->type, element->args);
  }

  [[nodiscard]] Expr current(const Expr& expr) const {
    return rewrite(renamed(expr, latest), [&](const Expr& part) {
      const auto known = part->op == Op::load && part->args.empty() ? constants_.find(part->name) : constants_.end();
      return known != constants_.end() ? known->second : part;
    });
  }

  void add_in_place(Step step) {
    for (const std::string& name : writes_of(step)) latest.try_emplace(name, name);
    for (const auto& [name, version] : latest) {
      if (name != version) rename_array(step, name, version);
    }
    for (const std::string& name : writes_of(step)) constants_.erase(name);
    steps_.push_back(std::move(step));
  }

  std::string new_local(const std::string& stem, Type type, const std::vector<Expr>& shape) {
    std::string name = symbols_.new_array(stem, type, shape);
    if (loop_ != nullptr) loop_->locals.insert(name);
    return name;
  }

  /// The first of the guards that were not yet open where the target was declared.
  [[nodiscard]] Guards::iterator inner_guards(Step& step) const {
    const auto found = flat_.outer_guards.find(step.target->name);
    const std::size_t outer = found == flat_.outer_guards.end() ? 0 : found->second;
    return step.guards.begin() + static_cast<std::ptrdiff_t>(std::min(outer, leading_guards(step)));
  }

  void add_store(Step step) {
    const std::vector<Index> kept = indices_in(step.target, step.indices);
    const bool is_reduced = kept.size() < step.indices.size();
    const std::size_t leading = leading_guards(step);
    const auto is_exact = [](const Guard& guard) { return guard.is_exact(); };
    const Guards own(inner_guards(step), step.guards.begin() + static_cast<std::ptrdiff_t>(leading));
    const bool is_whole = covers_array(step.target, kept, symbols_) && (step.combine || !is_reduced) &&
                          std::ranges::none_of(own, is_exact);
    if (!step.combine || (!is_whole && (step.combine == Op::add || !is_float(step.value->type)))) {
      return is_whole ? add_definition(std::move(step)) : add_in_place(std::move(step));
    }
    if (step.combine == Op::mul && is_float(step.value->type)) {
      step.value = step.target * step.value;
    } else if (!is_reduced && is_one_to_one(step.target, kept)) {
      step.value = binary(*step.combine, step.target, step.value);
    } else {
      step = after_reduction(std::move(step));
    }
    step.combine.reset();
    add_store(std::move(step));
  }

  /// Gives the reduction an array of its own, and returns the step that combines that with the target.
  Step after_reduction(Step step) {
    const std::string array = step.target->name;
    const char* stem = step.combine == Op::add ? "sum" : "extreme";
    Step rest = step;
    rest.indices = indices_in(step.target, step.indices);
    rest.guards.resize(leading_guards(step));
    std::vector<Expr> subscripts = variables_of(rest.indices);
    if (covers_array(step.target, rest.indices, symbols_)) {
      subscripts = step.target->args;
      const std::string name = new_local(stem, step.target->type, symbols_.arrays.at(array).shape);
      step.target = load(name, step.target->type, subscripts);
    } else if (is_one_to_one(step.target, rest.indices) && is_safe(step.target, rest.guards, rest.indices, symbols_)) {
      step.target = load(new_local(stem, step.target->type, extents_of(rest.indices)), step.target->type, subscripts);
    } else {
      rest.guards.clear();
      rest.indices.clear();
      for (const Expr& extent : symbols_.arrays.at(array).shape)
        rest.indices.push_back(symbols_.new_index("i", extent));
      subscripts = variables_of(rest.indices);
      rest.target = with_args(step.target, subscripts);
      step.target = with_name(step.target, new_local(stem, step.target->type, symbols_.arrays.at(array).shape));
    }
    name_axes(step.target->name, subscripts);
    step.kind = Step::Kind::define;
    map_reads(step, [&](const Expr& expr) { return current(expr); });
    rest.value = binary(*step.combine, rest.target, with_args(step.target, subscripts));
    steps_.push_back(std::move(step));
    return rest;
  }

  void name_axes(const std::string& array, const std::vector<Expr>& subscripts) {
    for (const Expr& subscript : subscripts) symbols_.axis_names[array].push_back(subscript->name);
  }

  void add_definition(Step step) {
    const std::string array = step.target->name;
    const bool is_own = loop_ == nullptr || loop_->locals.contains(array);
    const bool is_first = is_own && !latest.contains(array);
    const Expr zero = constant(step.target->type, 0);
    const auto inner = inner_guards(step);
    step.value = select(test_of({inner, step.guards.end()}), step.value, is_first ? zero : step.target);
    step.guards.erase(inner, step.guards.end());
    step.kind = Step::Kind::define;
    if (!is_own && !std::ranges::any_of(hand_overs_, [&](const Step& copy) { return copy.target->name == array; })) {
      hand_overs_.push_back(step);
      for (Guard& guard : hand_overs_.back().guards) guard.test = current(guard.test);
    }
    map_reads(step, [&](const Expr& expr) { return without_identities(current(expr), step.target); });

    const Step* last = steps_.empty() ? nullptr : &steps_.back();
    if (last != nullptr && last->combine && last->kind == Step::Kind::define && step.value == last->target &&
        step.value->args == step.target->args && !is_version(step.value->name)) {
      latest[array] = step.value->name;
      return;
    }
    if (!is_first) {
      step.target = with_name(step.target, new_local(array, step.target->type, symbols_.arrays.at(array).shape));
      name_axes(step.target->name, step.target->args);
    }
    latest[array] = step.target->name;
    if (step.value->op == Op::constant) constants_[step.target->name] = step.value;
    steps_.push_back(std::move(step));
  }

  [[nodiscard]] bool is_version(const std::string& name) const {
    return std::ranges::any_of(latest, [&](const auto& entry) { return entry.second == name; });
  }

  /// Puts in what a constant array holds at the target's own element, and drops the operations that this makes idle.
  [[nodiscard]] Expr without_identities(const Expr& expr, const Expr& target) const {
    return rewrite(expr, [&](const Expr& part) {
      const auto known =
          part->op == Op::load && part->args == target->args ? constants_.find(part->name) : constants_.end();
      if (known != constants_.end()) return known->second;
      if (part->op == Op::cast && part->args[0] == constant(part->args[0]->type, 0)) return constant(part->type, 0);
      const bool combines = part->op == Op::add || part->op == Op::mul || part->op == Op::max || part->op == Op::min;
      return combines && part->args[0] == identity_of(part->op, part->type) ? part->args[1] : part;
    });
  }

  const Flattened& flat_;
  Symbols& symbols_;
  Step* loop_;
  Steps steps_;
  Steps hand_overs_;
  std::map<std::string, Expr> constants_;  ///< The arrays that hold one value throughout.
};

}  // namespace

Steps with_versions(const Flattened& flat, Symbols& symbols, std::map<std::string, std::string>& latest) {
  Versioner versioner(flat, symbols, nullptr);
  Steps steps = versioner.run(flat.steps);
  latest = std::move(versioner.latest);
  return steps;
}

}  // namespace warploom::gradient
