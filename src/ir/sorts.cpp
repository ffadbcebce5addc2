#include "ir/sorts.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

Expr sorts_before(const Expr& a, const Expr& b) {
  if (!is_float(a->type)) return less(a, b);
  return binary(Op::logical_or, less(a, b), both(binary(Op::not_equal, b, b), equal(a, a)));
}

/// 1 if the key at `other` goes before the key at `index`.
Expr precedes(const Expr& key, const Expr& index, const Expr& other) {
  const Expr other_key = substitute(key, {{index->name, other}});
  return cast(Type::i64, select(less(other, index), unary(Op::logical_not, sorts_before(key, other_key)),
                                sorts_before(other_key, key)));
}

/// The key at `index`, if `term` has the form that `precedes` gives.
Expr key_compared_by(const Expr& term, const Expr& index, const Expr& other) {
  if (term->op != Op::cast || term->args[0]->op != Op::select) return {};
  Expr comparison = term->args[0]->args[2];
  if (comparison->op == Op::logical_or) comparison = Expr(comparison->args[0]);
  if (comparison->op != Op::less || mentions(comparison->args[1], other->name)) return {};
  const Expr key = comparison->args[1];
  return key->type != Type::boolean && simplify(precedes(key, index, other)) == simplify(term) ? key : Expr();
}

bool counts_to(const For& loop, const Expr& end) {
  return as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 && loop.end == end && loop.level == Level::none;
}

/// The store inside any tests of the place. Lowers the sort's limit by those that leave it out quietly.
const Store* placing_store(const Stmt& stmt, const Expr& place, Sort& sort) {
  const auto* branch = as<If>(stmt);
  if (branch == nullptr) return as<Store>(stmt);
  if (branch->then.size() != 1) return nullptr;
  for (const Expr& test : conjuncts(branch->condition)) {
    if (test == less_equal(0, place) || test == less(place, sort.extent)) continue;
    if (!branch->otherwise.empty() || test->op != Op::less || test->args[0] != place) return nullptr;
    const auto varies = [&](const Expr& node) { return node->op == Op::load || node == sort.index; };
    if (contains(test->args[1], varies)) return nullptr;
    sort.limit = minimum(test->args[1], sort.limit);
  }
  return placing_store(branch->then[0], place, sort);
}

}  // namespace

Expr Sort::target_at(const Expr& place) const {
  std::vector<Expr> subscripts = target->args;
  subscripts.at(axis) = cast(Type::i64, place);
  return with_args(target, subscripts);
}

Stmt sort_by_counting(const Sort& sort, const std::string& place, const std::string& other, const SourceSpan& span) {
  const Expr count = load(place, Type::i64);
  const Expr zero = constant(Type::i64, 0);
  const Expr one = constant(Type::i64, 1);
  const Stmt add = {Store{count, precedes(sort.key, sort.index, variable(other)), Op::add}, span};
  Stmt store = {Store{sort.target_at(count), cast(sort.target->type, sort.value)}, span};
  if (sort.limit != sort.extent) store = {If{less(count, sort.limit), {store}}, span};
  Block body = {{Decl{{place, Type::i64, {}, Space::registers}}, span},
                {Store{count, zero}, span},
                {For{variable(other), zero, sort.extent, one, {add}, LoopKind::reduction}, span},
                store};
  return {For{.index = sort.index,
              .begin = zero,
              .end = sort.extent,
              .step = one,
              .body = std::move(body),
              .kind = LoopKind::sequential},
          span};
}

std::optional<Sort> match_sort(const Stmt& stmt) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->body.size() != 4 || !counts_to(*loop, loop->end)) return std::nullopt;
  const auto* decl = as<Decl>(loop->body[0]);
  const auto* start = as<Store>(loop->body[1]);
  const auto* count = as<For>(loop->body[2]);
  if (decl == nullptr || start == nullptr || count == nullptr || count->body.size() != 1) return std::nullopt;
  const Expr place = load(decl->buffer.name, Type::i64);
  const auto* add = as<Store>(count->body[0]);
  if (start->target != place || start->combine || as_integer(start->value) != 0 || !counts_to(*count, loop->end) ||
      add == nullptr || add->target != place || add->combine != Op::add) {
    return std::nullopt;
  }
  Sort sort = {.index = loop->index, .extent = loop->end, .limit = loop->end};
  sort.key = key_compared_by(add->value, loop->index, count->index);
  const Store* store = placing_store(loop->body[3], place, sort);
  if (!sort.key || store == nullptr || store->combine) return std::nullopt;
  const std::vector<Expr>& subscripts = store->target->args;
  sort.axis = static_cast<std::size_t>(std::ranges::find(subscripts, place) - subscripts.begin());
  if (sort.axis == subscripts.size()) return std::nullopt;
  sort.target = store->target;
  sort.target = sort.target_at(0);
  sort.value = store->value;
  const auto changes = [&](const Expr& expr) {
    return mentions(expr, place->name) || mentions(expr, sort.target->name);
  };
  if (changes(sort.key) || changes(sort.value) || std::ranges::any_of(sort.target->args, changes) ||
      mentions(sort.target, sort.index->name)) {
    return std::nullopt;
  }
  return sort;
}

}  // namespace warploom
