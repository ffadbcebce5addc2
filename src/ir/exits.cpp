#include "ir/exits.h"

#include <utility>

#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool is_endless_call(const Expr& expr) { return expr->op == Op::call && expr->name == "endless"; }

}  // namespace

Expr endless(std::vector<Expr> indices) { return call("endless", Type::i64, std::move(indices)); }

bool may_end_early(const For& loop) { return contains(loop.end, is_endless_call); }

bool is_endless(const For& loop) {
  return may_end_early(loop) && range_of(counted_end(loop), {}).low >= endless_count / 1024;
}

Expr counted_end(const For& loop) {
  return rewrite(loop.end,
                 [](const Expr& node) { return is_endless_call(node) ? constant(node->type, endless_count) : node; });
}

const If* exit_test_of(const For& loop) {
  if (!may_end_early(loop)) return nullptr;
  std::set<std::string> varying = {loop.index->name};
  const auto varies = [&](const Expr& expr) {
    return contains(expr, [&](const Expr& node) { return node->op == Op::variable && varying.contains(node->name); });
  };
  const If* test = nullptr;
  for (const Stmt& stmt : loop.body) {
    const auto* branch = as<If>(stmt);
    const auto* effect = as<Call>(stmt);
    const bool is_barrier = effect != nullptr && effect->call->name.starts_with("sync_");
    if (const auto* let = as<Let>(stmt)) {
      if (varies(let->value)) varying.insert(let->name);
    } else if (branch != nullptr && test == nullptr && branch->otherwise.empty() && !varies(branch->condition)) {
      test = branch;
    } else if (!is_barrier && as<Decl>(stmt) == nullptr && as<Note>(stmt) == nullptr) {
      return nullptr;
    }
  }
  return test;
}

}  // namespace warploom
