#include "gradient/definitions.h"

#include <algorithm>

namespace warploom::gradient {

Definitions::Definitions(const Steps& steps, const NameSet* locals) {
  NameSet changed;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->kind == Step::Kind::define) {
      // What a loop's body hands to the next iteration comes after every reader.
      if (locals != nullptr && !locals->contains(step->target->name)) continue;
      const auto is_index = [&](const Expr& subscript) {
        return std::ranges::count(step->indices, subscript->name, &Index::name) > 0;
      };
      if (!changed.contains(step->target->name) && !meet(reads_of(*step), changed) &&
          std::ranges::all_of(step->target->args, is_index)) {
        steps_[step->target->name] = &*step;
      }
    }
    changed.merge(writes_of(*step));
  }
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::define && !step.combine && find(step.target) == &step)
      sources_[step.target->name] = sources_of(step.value);
  }
}

const Step* Definitions::find(const Expr& element) const {
  const auto found = element->op == Op::load ? steps_.find(element->name) : steps_.end();
  return found == steps_.end() ? nullptr : found->second;
}

Expr Definitions::formula_of(const Expr& element) const {
  const Step* step = find(element);
  return step == nullptr || step->combine ? Expr() : substitute(step->value, indices_at(step->target, element));
}

NameSet Definitions::sources_of(const Expr& expr) const {
  NameSet sources;
  visit(expr, [&](const Expr& part) {
    if (part->op != Op::load) return;
    const auto own = sources_.find(part->name);
    if (own == sources_.end()) {
      sources.insert(part->name);
    } else {
      sources.insert(own->second.begin(), own->second.end());
    }
  });
  return sources;
}

bool Definitions::any_source(const Expr& expr, const std::function<bool(const Step&)>& test) const {
  return std::ranges::any_of(sources_of(expr),
                             [&](const std::string& name) { return steps_.contains(name) && test(*steps_.at(name)); });
}

Substitution indices_at(const Expr& target, const Expr& element) {
  Substitution point;
  for (std::size_t axis = 0; axis < target->args.size(); ++axis) point[target->args[axis]->name] = element->args[axis];
  return point;
}

}  // namespace warploom::gradient
