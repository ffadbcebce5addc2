#include <algorithm>

#include "analysis/passes.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// `repeated` says that a loop returns to the target, which makes its sum a reduction and so free to reassociate.
void recognise_update(Store& store, bool repeated) {
  const Expr value = store.value;
  const Op op = value->op;
  if (store.combine || value->type == Type::boolean) return;
  if (op == Op::add || op == Op::mul || op == Op::min || op == Op::max) {
    const auto self = std::ranges::find(value->args, store.target);
    if (self != value->args.end()) {
      store = {store.target, value->args[self == value->args.begin() ? 1 : 0], op};
      return;
    }
  }
  if (op == Op::sub && value->args[0] == store.target) {
    store = {store.target, unary(Op::negate, value->args[1]), Op::add};
    return;
  }
  std::vector<Expr> terms = terms_of(value);
  const auto reads_target = [&](const Expr& term) { return mentions(term, store.target->name); };
  if (!repeated || terms.size() < 2 || std::erase(terms, store.target) != 1 ||
      std::ranges::any_of(terms, reads_target)) {
    return;
  }
  Expr rest;
  for (const Expr& term : terms) rest = rest ? rest + term : term;
  store = {store.target, rest, Op::add};
}

void merge_arms(Stmt& stmt) {
  const auto* branch = as<If>(stmt);
  if (branch == nullptr || branch->then.size() != 1 || branch->otherwise.size() != 1) return;
  const auto* a = as<Store>(branch->then.front());
  const auto* b = as<Store>(branch->otherwise.front());
  if (a == nullptr || b == nullptr || a->target != b->target || a->combine != b->combine) return;
  stmt = {Store{a->target, select(branch->condition, a->value, b->value), a->combine}, branch->then.front().span};
}

bool runs_once(const For& loop) {
  return loop.level == Level::none && as_integer(loop.step).value_or(0) != 0 && !bounds_load(loop) &&
         as_integer(trip_count(loop)) == 1;
}

Block tidy(Block block, const std::vector<std::string>& indices) {
  Block result;
  for (Stmt& stmt : block) {
    std::vector<std::string> inside = indices;
    if (const auto* loop = as<For>(stmt)) {
      if (runs_once(*loop)) {
        append(result, tidy(substitute(loop->body, {{loop->index->name, loop->begin}}), indices));
        continue;
      }
      inside.push_back(loop->index->name);
    }
    for (Block* inner : blocks_of(stmt)) *inner = tidy(std::move(*inner), inside);
    if (const auto* branch = as<If>(stmt); branch != nullptr && as_integer(branch->condition)) {
      append(result, as_integer(branch->condition) == 1 ? branch->then : branch->otherwise);
      continue;
    }
    merge_arms(stmt);
    if (auto* store = as<Store>(stmt)) {
      recognise_update(*store, !indices.empty() && !std::ranges::all_of(indices, [&](const std::string& index) {
        return mentions(store->target, index);
      }));
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Kernel tidy_statements(Kernel kernel) {
  kernel.body = simplify(tidy(simplify(kernel.body), {}));
  return kernel;
}

}  // namespace warploom
