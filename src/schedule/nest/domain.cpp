#include "schedule/nest/domain.h"

#include <algorithm>

#include "analysis/loop_forms.h"

namespace warploom {
namespace {

/// An integer expression multiplied out: the coefficient of each product of variables.
using Polynomial = std::map<std::multiset<std::string>, std::int64_t>;

/// Absent if it has anything but variables, small constants, sums and a few products.
std::optional<Polynomial> multiplied_out(const Expr& expr) {
  constexpr std::int64_t most = 1 << 30;
  constexpr std::size_t most_terms = 16;
  if (const auto value = as_integer(expr)) return Polynomial{{{}, *value}};
  if (expr->op == Op::variable && expr->type == Type::i64) return Polynomial{{{expr->name}, 1}};
  if (expr->op != Op::add && expr->op != Op::sub && expr->op != Op::mul) return std::nullopt;
  const auto a = multiplied_out(expr->args[0]);
  const auto b = multiplied_out(expr->args[1]);
  const auto is_modest = [](const std::optional<Polynomial>& terms) {
    return terms && terms->size() <= most_terms &&
           std::ranges::all_of(*terms, [](const auto& term) { return -most < term.second && term.second < most; });
  };
  if (!is_modest(a) || !is_modest(b)) return std::nullopt;
  Polynomial result = expr->op == Op::mul ? Polynomial() : *a;
  for (const auto& [factors, scale] : *b) {
    if (expr->op != Op::mul) result[factors] += expr->op == Op::add ? scale : -scale;
    for (auto other = a->begin(); expr->op == Op::mul && other != a->end(); ++other) {
      std::multiset<std::string> product = factors;
      product.insert(other->first.begin(), other->first.end());
      result[product] += scale * other->second;
    }
  }
  std::erase_if(result, [](const auto& term) { return term.second == 0; });
  return result;
}

/// Whether the counter of a random number stays the same when the two indices are merged.
bool counts_as_one(const Expr& counter, const Index& slow, const Index& fast) {
  const Expr merged = variable(slow.name) * fast.extent + variable(fast.name);
  const auto change = multiplied_out(counter - substitute(counter, {{slow.name, 0}, {fast.name, merged}}));
  return change && change->empty();
}

bool runs_as_one(const Block& body, const Index& slow, const Index& fast, const Facts& facts) {
  bool dense = true;
  visit_expressions(body, [&](const Expr& node) {
    if (!is_global_access(node, facts)) return;
    const Expr outer = stride_along(node, slow.name, facts);
    const Expr inner = stride_along(node, fast.name, facts);
    dense = dense && outer && inner && same_product(outer, inner * fast.extent);
  });
  const auto blank = [&](const Expr& node) {
    if (node->op == Op::philox && counts_as_one(node->args[1], slow, fast)) return node->args[0];
    return is_global_access(node, facts) ? variable("", node->type) : node;
  };
  const Block rest = map_expressions(body, [&](const Expr& expr) { return rewrite(expr, blank); });
  return dense && !mentions(rest, slow.name) && !mentions(rest, fast.name);
}

/// Whether the loops' iterations meet only in totals, which each update one element all the way through. The plain
/// stores of parallel loops never meet, and nor do updates that have each of the indices as a subscript.
bool only_share_totals(const std::vector<const For*>& loops) {
  const Block& block = loops[0]->body;
  std::set<std::string> locals = definitions_in(block);
  locals.insert(loops[0]->index->name);
  const auto moves = [&](const Expr& subscript) { return has_load(subscript) || mentions_any(subscript, locals); };
  return !any_statement(block, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || locals.contains(store->target->name)) return false;
    const std::vector<Expr>& subscripts = store->target->args;
    if (std::ranges::none_of(subscripts, moves)) return !store->combine;
    const auto is_subscript = [&](const For* loop) { return std::ranges::count(subscripts, loop->index) > 0; };
    return store->combine && !std::ranges::all_of(loops, is_subscript);
  });
}

bool has_bound(const For& loop, const std::vector<const For*>& enclosing, const Ranges& ranges) {
  return !bounds_load(loop) && upper_bound(trip_count(loop, ranges), enclosing, ranges);
}

void mark_shared(Block& block, const std::set<int>& shared, Level team, int& place) {
  for (Stmt& stmt : block) {
    if (auto* loop = as<For>(stmt); loop != nullptr && shared.contains(place++)) loop->level = team;
    for (Block* inner : blocks_of(stmt)) mark_shared(*inner, shared, team, place);
  }
}

/// Merges neighbouring indices that every access runs through as one. The merged subscript exceeds its axis.
///
///   before: for i in 0..M, j in 0..N { y[i, j] = x[i, j] }
///   after:  for j in 0..M * N { y[0, j] = x[0, j] }
Domain merge_dense(Domain domain, const Facts& facts) {
  std::vector<Index>& indices = domain.indices;
  for (std::size_t fast = indices.size(); fast-- > 1;) {
    const Index slow = indices[fast - 1];
    if (as_integer(slow.extent) != 1 && !runs_as_one(domain.body, slow, indices[fast], facts)) {
      if (as_integer(indices[fast].extent) != 1) continue;
      domain.body = substitute(domain.body, {{indices[fast].name, 0}});
      indices.erase(indices.begin() + static_cast<std::ptrdiff_t>(fast));
      continue;
    }
    domain.body = substitute(domain.body, {{slow.name, 0}});
    indices[fast].extent = slow.extent * indices[fast].extent;
    indices.erase(indices.begin() + static_cast<std::ptrdiff_t>(fast) - 1);
  }
  return domain;
}

}  // namespace

std::vector<const For*> outer_loops(const Block& nest, const Draft& draft) {
  std::vector<const For*> loops;
  for (const For* loop = only_loop(nest); loop != nullptr; loop = only_loop(loop->body)) {
    if (loop->kind != LoopKind::map || !has_bound(*loop, loops, draft.facts.ranges)) break;
    if (!draft.is_for_host(upper_bound(trip_count(*loop, draft.facts.ranges), loops, draft.facts.ranges))) break;
    loops.push_back(loop);
  }
  return loops;
}

std::vector<const For*> collapsible_loops(const For& loop, const Draft& draft) {
  const Ranges& ranges = draft.facts.ranges;
  std::vector<const For*> loops = {&loop};
  for (const For* inner = only_loop(loop.body); inner != nullptr; inner = only_loop(inner->body)) {
    if (inner->kind != loop.kind || bounds_load(loop) || !has_bound(*inner, loops, ranges)) break;
    // On chip, dividing by an extent that is no constant would cost more than an iteration does.
    if (draft.schedule.on_chip && !as_integer(trip_count(*inner, ranges))) break;
    loops.push_back(inner);
    if (loop.kind == LoopKind::map || only_share_totals(loops)) continue;
    loops.pop_back();
    break;
  }
  return loops;
}

Domain domain_of(const std::vector<const For*>& loops, const Ranges& ranges) {
  Domain domain = {.indices = std::vector<Index>(loops.size()), .body = loops.back()->body};
  for (std::size_t depth = loops.size(); depth-- > 0;) {
    const For& loop = *loops[depth];
    const Expr index = variable(loop.index->name);
    const Expr trips = cast(Type::i64, trip_count(loop, ranges));
    const std::vector<const For*> enclosing(loops.begin(), loops.begin() + static_cast<std::ptrdiff_t>(depth));
    const bool varies = std::ranges::any_of(enclosing, [&](const For* f) { return mentions(trips, f->index->name); });
    domain.indices[depth] = {index->name, varies ? upper_bound(trips, enclosing, ranges) : trips};
    domain.body = substitute(domain.body, {{index->name, loop.begin + index * loop.step}});
    if (varies) domain.body = guarded(less(index, trips), domain.body);
  }
  domain.body = map_expressions(domain.body, [](const Expr& expr) { return simplify(expr); });
  return domain;
}

Domain outer_domain(const Block& nest, Level team, const Draft& draft) {
  const std::vector<const For*> loops = outer_loops(nest, draft);
  Domain domain = loops.empty() ? Domain{{}, nest} : domain_of(loops, draft.facts.ranges);
  const std::vector<Index> written = domain.indices;
  for (std::size_t place = 0; place < written.size(); ++place)
    domain.indices[place] = written[draft.schedule.order[place]];
  int place = 0;
  mark_shared(domain.body, draft.schedule.shared, team, place);
  return merge_dense(std::move(domain), draft.facts);
}

Domain inner_domain(const For& loop, const Draft& draft) {
  Domain domain = domain_of(collapsible_loops(loop, draft), draft.facts.ranges);
  // An access that has more of the indices carries more of the traffic, as weights do beside their scales.
  const auto contiguous = [&](const Index& index) {
    std::vector<int> counts(domain.indices.size());
    visit_expressions(domain.body, [&](const Expr& node) {
      if (!is_global_access(node, draft.facts) || as_integer(stride_along(node, index.name, draft.facts)) != 1) return;
      const auto is_absent = [&](const Index& other) { return !mentions(node, other.name); };
      ++counts.at(static_cast<std::size_t>(std::ranges::count_if(domain.indices, is_absent)));
    });
    return counts;
  };
  const auto best = std::ranges::max_element(domain.indices, {}, contiguous);
  if (contiguous(*best) > contiguous(domain.indices.back())) std::rotate(best, best + 1, domain.indices.end());
  return merge_dense(std::move(domain), draft.facts);
}

Block decode(const std::vector<Index>& indices, const Expr& number) {
  Block lets;
  Expr rest = number;
  for (std::size_t place = indices.size(); place-- > 0;) {
    lets.insert(lets.begin(),
                let(variable(indices[place].name), place == 0 ? rest : umod(rest, indices[place].extent)));
    rest = udiv(rest, indices[place].extent);
  }
  return lets;
}

Expr size_of(const std::vector<Index>& indices) {
  Expr size = constant(Type::i64, 1);
  for (const Index& index : indices) size = size * index.extent;
  return size;
}

}  // namespace warploom
