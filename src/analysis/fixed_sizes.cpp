#include <algorithm>

#include "analysis/analyse.h"
#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool scales(Op op) {
  return op == Op::mul || (op >= Op::floor_div && op <= Op::umod) || op == Op::shift_left || op == Op::shift_right;
}

struct Finder {
  std::set<std::string> parameters;
  std::set<std::string> indices;
  std::set<std::string> found;

  /// Fixes the parameters in `expr`, if that makes it a constant.
  void fix(const Expr& expr) {
    if (contains(expr, [&](const Expr& node) { return !node->name.empty() && !parameters.contains(node->name); }))
      return;
    visit(expr, [&](const Expr& node) {
      if (node->op == Op::variable) found.insert(node->name);
    });
  }

  void search(const Expr& index) {
    if (index->op == Op::load) return;
    const std::vector<Expr>& args = index->args;
    const auto is_affine = [&](const Expr& operand) { return mentions_any(operand, indices) && !has_load(operand); };
    if (scales(index->op) && is_affine(args[0])) fix(args[1]);
    if (index->op == Op::mul && is_affine(args[1])) fix(args[0]);
    for (const Expr& arg : args) search(arg);
  }
};

}  // namespace

std::vector<std::string> sizes_to_fix(const Kernel& kernel) {
  Finder finder{.parameters = {kernel.sizes.begin(), kernel.sizes.end()}};
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing == Passing::value && is_integer(parameter.buffer.type)) {
      finder.parameters.insert(parameter.buffer.name);
    }
  }
  const Block body = inline_lets(make_names_unique(kernel), Lets::indices).body;
  visit(body, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) return;
    finder.search(loop->begin);
    finder.search(loop->end);
    finder.fix(loop->step);
    finder.indices.insert(loop->index->name);
  });
  visit_expressions(body, [&](const Expr& node) {
    if (node->op != Op::load) return;
    for (const Expr& subscript : node->args) finder.search(subscript);
  });
  return {finder.found.begin(), finder.found.end()};
}

}  // namespace warploom
