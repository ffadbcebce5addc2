#include "gradient/adjoints.h"

#include <algorithm>
#include <utility>

#include "analysis/graph/nodes.h"

namespace warploom::gradient {
namespace {

/// Terms under the same guards as one.
std::vector<Term> grouped(const std::vector<Term>& terms) {
  std::vector<std::vector<Term>> groups;
  for (const Term& term : terms) {
    const auto same = std::ranges::find(groups, test_of(term.guards),
                                        [](const std::vector<Term>& group) { return test_of(group[0].guards); });
    (same == groups.end() ? groups.emplace_back() : *same).push_back(term);
  }
  std::vector<Term> sums;
  for (std::vector<Term>& group : groups) sums.push_back(merged(std::move(group)));
  return sums;
}

}  // namespace

void Adjoints::add(const std::string& array, Term term) {
  const std::optional<Guards> guards = needed_guards(term.guards, symbols_.axes_of(array), symbols_);
  if (!guards) return;
  term.guards = *guards;
  term.operands = Type::none;
  adjoints_[array].terms.push_back(std::move(term));
}

std::vector<Term> Adjoints::terms_at(const Expr& element, const std::vector<Index>& indices) {
  const Adjoint& adjoint = adjoints_[element->name];
  const Substitution point = at_point(symbols_.axes_of(element->name), element->args);
  std::vector<Term> terms;
  if (adjoint.is_stored) {
    terms.push_back({.factors = {load(adjoint.memory, wide(element->type), element->args)}});
    if (!adjoint.reached.empty())
      terms[0].guards = {{less(0, load(adjoint.reached, Type::i32, element->args)), Guard::Kind::reached}};
  }
  for (const Term& own : adjoint.terms) {
    Term term = mapped(own, [&](const Expr& expr) { return simplify(substitute(expr, point)); });
    for (Guard& guard : term.guards) {
      if (guard.is_exact() && !covers_array(element, indices, symbols_)) guard.kind = Guard::Kind::range;
    }
    const std::optional<Guards> guards = needed_guards(term.guards, indices, symbols_);
    if (!guards) continue;
    term.guards = *guards;
    terms.push_back(std::move(term));
  }
  return terms;
}

std::vector<Term> Adjoints::take_formulas(const std::string& array) {
  return grouped(std::exchange(adjoints_[array].terms, {}));
}

void Adjoints::clear(const std::string& array) {
  adjoints_[array].terms.clear();
  adjoints_[array].is_stored = false;
}

NameSet Adjoints::memory_of(const std::string& array) const {
  const auto found = adjoints_.find(array);
  if (found == adjoints_.end()) return {};
  NameSet memory = {found->second.memory, found->second.reached};
  memory.erase("");
  return memory;
}

Adjoints::Adjoint& Adjoints::with_memory(const std::string& array) {
  Adjoint& adjoint = adjoints_[array];
  if (!adjoint.memory.empty()) return adjoint;
  const Buffer buffer = symbols_.arrays.at(array);
  adjoint.memory = symbols_.new_array("d_" + array, wide(buffer.type), buffer.shape);
  if (!plain_.contains(array)) adjoint.reached = symbols_.new_array(array + "_reached", Type::i32, buffer.shape);
  return adjoint;
}

Term Adjoints::detached(Term term, const NameSet& arrays, const std::vector<Index>& indices, StepWriter& writer) {
  if (!mentions_any(parts_of(term), arrays)) return term;
  const auto changes = [&](const Guard& guard) { return mentions_any(guard.test, arrays); };
  const auto first = std::ranges::find_if(term.guards, changes);
  Term result = {.guards = {term.guards.begin(), first}, .operands = term.operands};
  const Expr test = test_of({first, term.guards.end()});
  const Expr value = value_of(term);
  result.factors = {writer.stored("part", select(test, value, constant(value->type, 0)), result.guards, indices)};
  if (std::any_of(first, term.guards.end(), [](const Guard& guard) { return guard.leaves_out(); }))
    result.guards.push_back({writer.stored("reached", test, result.guards, indices), Guard::Kind::reached});
  return result;
}

void Adjoints::before_write(const NameSet& arrays, StepWriter& writer) {
  for (auto& [array, adjoint] : adjoints_) {
    const auto changes = [&](const Term& term) { return mentions_any(parts_of(term), arrays); };
    if (std::ranges::none_of(adjoint.terms, changes)) continue;
    const auto stale = std::ranges::stable_partition(adjoint.terms, std::not_fn(changes));
    const std::vector<Term> sums = grouped({stale.begin(), stale.end()});
    adjoint.terms.erase(stale.begin(), stale.end());
    for (const Term& term : sums) adjoint.terms.push_back(detached(term, arrays, symbols_.axes_of(array), writer));
  }
}

void Adjoints::update(const Adjoint& adjoint, Step step, int reached, StepWriter& writer) {
  const Type type = symbols_.arrays.at(adjoint.memory).type;
  step.kind = Step::Kind::update;
  step.target = load(adjoint.memory, type, step.target->args);
  step.value = cast(type, step.value);
  writer.add(step);
  if (adjoint.reached.empty()) return;
  step.target = load(adjoint.reached, Type::i32, step.target->args);
  step.value = constant(Type::i32, reached);
  if (step.combine) step.combine = Op::max;
  writer.add(std::move(step));
}

void Adjoints::set_memory(const std::string& array, const std::vector<Term>& terms, StepWriter& writer) {
  Adjoint& adjoint = with_memory(array);
  const std::vector<Index>& axes = symbols_.axes_of(array);
  const Type type = symbols_.arrays.at(adjoint.memory).type;
  const Expr value = terms.empty() ? constant(type, 0) : cast(type, whole_value_of(merged(terms), type));
  writer.add({Step::Kind::define, axes, {}, load(adjoint.memory, type, variables_of(axes)), value});
  Expr any = boolean(false);
  for (const Term& term : terms) any = binary(Op::logical_or, any, test_of(term.guards));
  if (!adjoint.reached.empty())
    writer.add(
        {Step::Kind::define, axes, {}, load(adjoint.reached, Type::i32, variables_of(axes)), cast(Type::i32, any)});
  adjoint.is_stored = true;
}

void Adjoints::store(const std::string& array, StepWriter& writer, StepWriter& home) {
  Adjoint& adjoint = with_memory(array);
  if (adjoint.is_stored && adjoint.terms.empty()) return;
  const NameSet memory = memory_of(array);
  const std::vector<Index>& axes = symbols_.axes_of(array);
  const bool sets = !adjoint.is_stored && &home == &writer;
  std::vector<Term> terms = take_formulas(array);
  // One statement may read the element that it sets. The statement for `reached` follows it.
  const auto is_stale = [&](const Term& term) {
    return mentions(test_of(term.guards), adjoint.memory) || contains(parts_of(term), [&](const Expr& part) {
             return memory.contains(part->name) && (!sets || part->args != variables_of(axes));
           });
  };
  for (Term& term : terms) {
    if (is_stale(term)) term = detached(std::move(term), memory, axes, writer);
  }
  before_write(memory, writer);
  if (sets) return set_memory(array, terms, writer);
  if (!adjoint.is_stored) set_memory(array, {}, home);
  for (const Term& term : terms) {
    update(adjoint,
           {.indices = axes,
            .guards = term.guards,
            .target = symbols_.element_of(array),
            .value = value_of(term),
            .combine = Op::add},
           1, writer);
  }
}

void Adjoints::scatter(const Expr& element, const Term& term, const std::vector<Index>& indices, StepWriter& writer,
                       StepWriter& home) {
  const Adjoint& adjoint = with_memory(element->name);
  before_write(memory_of(element->name), writer);
  if (!adjoint.is_stored) set_memory(element->name, {}, home);
  update(adjoint,
         {.indices = indices, .guards = term.guards, .target = element, .value = value_of(term), .combine = Op::add}, 1,
         writer);
}

void Adjoints::clear_elements(const Step& step, StepWriter& writer) {
  before_write(memory_of(step.target->name), writer);
  update(adjoints_.at(step.target->name),
         {.indices = step.indices, .guards = step.guards, .target = step.target, .value = 0}, 0, writer);
}

}  // namespace warploom::gradient
