#include "analysis/graph/contents.h"

#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "analysis/graph/conditions.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Which point of a store wrote an element, and the conditions under which any did.
struct Writer {
  Substitution point;
  std::vector<Expr> conditions;
};

/// Solves subscripts of the form `index + offset`, and compares those that have no index.
std::optional<Writer> writer_of(const Result& store, const Expr& element, const Buffer& array,
                                const std::vector<Index>& known, const Ranges& ranges) {
  if (element == store.target) return Writer();
  Writer writer;
  for (std::size_t axis = 0; axis < element->args.size(); ++axis) {
    const Expr& own = store.target->args[axis];
    const Expr wanted = cast(Type::i64, element->args[axis]);
    const auto index = std::ranges::find_if(store.indices, [&](const Index& i) { return mentions(own, i.name); });
    if (index == store.indices.end()) {
      if (as_integer(array.shape[axis]) != 1) writer.conditions.push_back(simplify(equal(wanted, own), ranges));
      continue;
    }
    const Expr offset = simplify(own - variable(index->name));
    if (mentions(offset, store.indices) || writer.point.contains(index->name)) return std::nullopt;
    const Expr value = writer.point[index->name] = simplify(wanted - offset);
    if (as_integer(offset) == 0 && as_integer(simplify(index->extent - array.shape[axis])) == 0) continue;
    std::ranges::copy(tests_to_stay_inside(value, index->extent, known, ranges), std::back_inserter(writer.conditions));
  }
  return writer;
}

bool mentions_other(const Expr& expr, const Expr& index, const GraphDraft& draft) {
  return mentions(substitute(expr, {{index->name, constant(Type::i64, 0)}}), draft.indices);
}

/// The store's value at `point`. A reduction that is read where data says becomes a masked sum, so that it is still
/// computed along with its neighbours.
///
///   before: z[t, label[t]]
///   after:  sum(z[t, v] if v == label[t] else 0 for v)
Expr value_at(GraphDraft& draft, const Result& store, Substitution point) {
  std::vector<Index> over;
  std::vector<Expr> matches;
  for (const Index& index : store.indices) {
    const auto moves = [&](const Expr& node) { return is_node(draft.graph, node) && mentions(node, index.name); };
    const auto place = point.find(index.name);
    if (place == point.end() || !contains(store.value, moves)) continue;
    // A diagonal, such as `z[i, i]`, is picked out along its later axis.
    const auto follows_earlier = [&](const Index& other) {
      const auto theirs = point.find(other.name);
      return theirs != point.end() && theirs->second->op == Op::variable &&
             mentions(place->second, theirs->second->name) && !mentions_other(place->second, theirs->second, draft);
    };
    if (!has_load(place->second) && std::none_of(store.indices.data(), &index, follows_earlier)) continue;
    if (may_fault(place->second) || store.value->type == Type::boolean) return {};
    over.push_back(new_index(draft, written_name(index), index.extent));
    matches.push_back(equal(variable(over.back().name), place->second));
    place->second = variable(over.back().name);
  }
  Expr value = substitute(store.value, point);
  if (over.empty()) return value;
  const Type sum = wide(value->type);
  const Expr term = select(all_of(matches), cast(sum, value), constant(sum, 0));
  return cast(value->type, reduction_of(draft, Op::add, term, over));
}

/// `earlier`'s indices as those of `later`, if the two run over the same elements.
std::optional<Substitution> renaming_between(const Result& earlier, const Result& later) {
  if (earlier.indices.size() != later.indices.size()) return std::nullopt;
  const auto in_target_order = [](const Result& store) {
    std::vector<Index> sorted = store.indices;
    std::ranges::stable_sort(sorted, {}, [&](const Index& index) {
      const std::vector<Expr>& subscripts = store.target->args;
      return std::ranges::find_if(subscripts, [&](const Expr& own) { return mentions(own, index.name); });
    });
    return sorted;
  };
  const std::vector<Index> from = in_target_order(earlier);
  const std::vector<Index> to = in_target_order(later);
  Substitution renaming = at_point(from, variables_of(to));
  const bool alike = std::ranges::equal(from, to, {}, &Index::extent, &Index::extent) &&
                     substitute(earlier.target, renaming) == later.target;
  return alike ? std::optional(std::move(renaming)) : std::nullopt;
}

bool lie_apart(const Result& a, const Result& b, const Ranges& ranges) {
  for (std::size_t axis = 0; axis < a.target->args.size(); ++axis) {
    const auto precedes = [&](const Result& low, const Result& high) {
      const Expr last = bound_over(low.target->args[axis], low.indices, Extreme::greatest);
      const Expr first = bound_over(high.target->args[axis], high.indices, Extreme::least);
      return last && first && as_integer(simplify(less(last, first), ranges)) == 1;
    };
    if (precedes(a, b) || precedes(b, a)) return true;
    // Interleaved stores, such as to `2 * i` and `2 * i + 1`, differ in a remainder.
    const Linear first = linear_form(a.target->args[axis]);
    const Linear second = linear_form(b.target->args[axis]);
    std::int64_t period = 0;
    for (const Linear* form : {&first, &second}) {
      for (const Linear::Term& term : form->terms) period = std::gcd(period, term.coefficient);
    }
    if (period > 1 && (first.constant - second.constant) % period != 0) return true;
  }
  return false;
}

}  // namespace

void write(Contents& contents, Result store, const Ranges& ranges) {
  std::vector<Result>& stores = contents.stores;
  for (auto earlier = stores.end(); earlier != stores.begin();) {
    const std::optional<Substitution> renaming = renaming_between(*--earlier, store);
    if (!renaming && lie_apart(*earlier, store, ranges)) continue;
    if (!renaming) break;
    if (as_integer(store.where) != 1) {
      const std::vector<Expr> elsewhere = conjuncts(negation_of(store.where));
      store.value = select(store.where, store.value, assuming(substitute(earlier->value, *renaming), elsewhere));
      const Expr rest = assuming(substitute(earlier->where, *renaming), elsewhere);
      store.where = as_integer(rest) == 1 ? rest : binary(Op::logical_or, store.where, rest);
    }
    stores.erase(earlier);
    break;
  }
  stores.push_back(std::move(store));
}

Expr read(GraphDraft& draft, const Contents& contents, const Expr& element, const Ranges& ranges) {
  Expr value = contents.starts_undefined ? Expr() : element;
  for (const Result& store : contents.stores) {
    std::optional<Writer> writer = writer_of(store, element, contents.buffer, draft.indices, ranges);
    Expr own = writer ? value_at(draft, store, writer->point) : Expr();
    if (!own) return {};
    writer->conditions.push_back(substitute(store.where, writer->point));
    value = value ? select(all_of(writer->conditions), own, value) : own;
  }
  return value;
}

bool are_disjoint(const std::vector<Result>& stores, const Ranges& ranges) {
  for (auto store = stores.begin(); store != stores.end(); ++store) {
    if (!std::all_of(stores.begin(), store, [&](const Result& other) { return lie_apart(*store, other, ranges); }))
      return false;
  }
  return true;
}

}  // namespace warploom
