#include "gradient/activity.h"

#include <algorithm>

#include "gradient/partials.h"

namespace warploom::gradient {
namespace {

using Edges = std::map<std::string, NameSet>;

NameSet reached_from(NameSet found, const Edges& edges) {
  std::vector<std::string> pending(found.begin(), found.end());
  while (!pending.empty()) {
    const auto next = edges.find(pending.back());
    pending.pop_back();
    for (const std::string& name : next == edges.end() ? NameSet() : next->second) {
      if (found.insert(name).second) pending.push_back(name);
    }
  }
  return found;
}

void visit_leaves(const Expr& expr, bool is_sure, const std::function<void(const Expr&, bool)>& visitor) {
  if (is_float(expr->type) && (expr->op == Op::load || expr->op == Op::variable)) return visitor(expr, is_sure);
  if (!has_slope(expr)) return;
  for (const Expr& arg : expr->args) visit_leaves(arg, is_sure && expr->op != Op::select, visitor);
}

}  // namespace

void visit_slopes(const Expr& expr, const std::function<void(const Expr&, bool)>& visitor) {
  visit_leaves(expr, true, visitor);
}

NameSet active_arrays(const Steps& steps, const NameSet& inputs, const NameSet& outputs, const NameSet& idle) {
  Edges readers;
  Edges sources;
  visit_statements(steps, [&](const Step& step) {
    if (!step.value) return;
    visit_slopes(step.value, [&](const Expr& leaf, bool /*is_sure*/) {
      if (idle.contains(leaf->name)) return;
      readers[leaf->name].insert(step.target->name);
      sources[step.target->name].insert(leaf->name);
    });
  });
  NameSet active = reached_from(inputs, readers);
  const NameSet useful = reached_from(outputs, sources);
  std::erase_if(active, [&](const std::string& name) { return !useful.contains(name); });
  return active;
}

NameSet surely_used(const Steps& steps, const NameSet& outputs) {
  Edges sources;
  NameSet replaced;
  visit_statements(steps, [&](const Step& step) {
    if (!step.value) return;
    if (std::ranges::any_of(step.guards, &Guard::leaves_out)) {
      if (step.kind == Step::Kind::update && !step.combine) replaced.insert(step.target->name);
      return;
    }
    visit_slopes(step.value, [&](const Expr& leaf, bool is_sure) {
      if (is_sure) sources[step.target->name].insert(leaf->name);
    });
  });
  for (const std::string& name : replaced) sources.erase(name);
  NameSet used = reached_from(outputs, sources);
  for (const std::string& name : replaced) used.erase(name);
  return used;
}

}  // namespace warploom::gradient
