#include <algorithm>
#include <utility>

#include "analysis/graph/conditions.h"
#include "ir/linear.h"
#include "schedule/restructure/events.h"

namespace warploom {
namespace {

/// A gather that tries more candidates than this for each event is slower than a sort.
constexpr double most_tries_an_event = 16;

/// Solves the store's subscripts for the indices of the events, one axis at a time.
class KeySolver {
 public:
  KeySolver(const Events& events, Restructuring& context)
      : subscripts(events.store.target->args),
        free(events.indices),
        exists(boolean(true)),
        events_(events),
        context_(context) {
    for (const Index& index : free) values[index.name] = variable(index.name);
  }

  std::vector<Expr> subscripts;
  std::vector<Index> points;  ///< Each combination of these has an element to itself.
  std::vector<Index> free;    ///< An element's candidates for events.
  Substitution values;        ///< The indices of a candidate's event.
  Expr exists;                ///< That those are in their ranges.

  bool solve(std::size_t axis, const Expr& extent) {
    const auto row = std::ranges::find(events_.rows, subscripts[axis]->name, &Index::name);
    if (row != events_.rows.end()) {
      points.push_back(*row);
      return true;
    }
    split_digits(axis);
    if (mentions(subscripts[axis], points)) return false;
    std::vector<Linear::Term> terms = linear_form(subscripts[axis]).terms;
    std::erase_if(terms, [&](const Linear::Term& term) { return !mentions(term.factor, free); });
    if (std::ranges::any_of(terms, [](const Linear::Term& term) { return term.factor->op != Op::variable; }))
      return false;
    if (terms.size() == 1) points.push_back(take(terms[0].factor));
    if (terms.size() < 2) return true;

    // The longest index that moves by single elements follows from the others. Of equals, that is the last.
    std::ranges::stable_sort(terms, {}, [&](const Linear::Term& term) {
      return std::tuple(std::abs(term.coefficient) == 1, length_of(term.factor), place_of(term.factor));
    });
    const auto [solved, sign] = terms.back();
    if (std::abs(sign) != 1) return false;
    const Expr at = context_.fresh("at");
    const Expr subscript = std::exchange(subscripts[axis], at);
    const Expr value = simplify((at - (subscript - solved * sign)) * sign);
    points.push_back({at->name, extent});
    const auto [frame, hop] = *std::ranges::max_element(terms.begin(), terms.end() - 1, {}, [&](const auto& term) {
      return std::abs(term.coefficient) * length_of(term.factor);
    });
    if (hop * sign < 2 || hop * sign * length_of(frame) <= length_of(solved)) {
      assign_index(take(solved), value);
      return true;
    }
    // Only a few of the frames that lie `hop` apart reach an element.
    const Expr step = constant(Type::i64, hop * sign);
    const Expr distance = simplify(value + frame * step);
    const Index within = take(solved);
    const Expr back = add_free("back", ceil_div(within.extent, step));
    assign_index(within, binary(Op::floor_mod, distance, step) + back * step);
    assign_index(take(frame), binary(Op::floor_div, distance, step) - back);
    return true;
  }

 private:
  std::ptrdiff_t place_of(const Expr& index) const {
    return std::ranges::find(free, index->name, &Index::name) - free.begin();
  }

  std::int64_t length_of(const Expr& index) const {
    return context_.value_of(free[static_cast<std::size_t>(place_of(index))].extent).value();
  }

  Index take(const Expr& index) {
    const auto found = free.begin() + place_of(index);
    Index taken = *found;
    free.erase(found);
    return taken;
  }

  Expr add_free(const std::string& stem, const Expr& extent) {
    Expr index = context_.fresh(stem);
    free.push_back({index->name, simplify(extent, context_.facts.ranges)});
    return index;
  }

  void assign_index(const Index& index, const Expr& value) {
    const Substitution one = {{index.name, value}};
    for (Expr& subscript : subscripts) subscript = substitute(subscript, one);
    for (auto& [name, known] : values) known = substitute(known, one);
    exists = both(substitute(exists, one), both(less_equal(0, value), less(value, index.extent)));
  }

  /// Gives the quotient and the remainder of an index by a constant an index each.
  void split_digits(std::size_t axis) {
    for (const Linear::Term& term : linear_form(subscripts[axis]).terms) {
      const std::vector<Expr>& operands = term.factor->args;
      if ((!is_quotient(term.factor) && !is_residue(term.factor)) || operands[0]->op != Op::variable ||
          !mentions(operands[0], free)) {
        continue;
      }
      const Index whole = take(operands[0]);
      const Expr high = add_free(whole.name, ceil_div(whole.extent, operands[1]));
      const Expr low = add_free("member", operands[1]);
      for (Expr& subscript : subscripts) {
        subscript = rewrite(subscript, [&](const Expr& node) {
          return node->args != operands ? node : is_quotient(node) ? high : is_residue(node) ? low : node;
        });
      }
      assign_index(whole, high * operands[1] + low);
    }
  }

  const Events& events_;
  Restructuring& context_;
};

double count_of(const std::vector<Index>& indices, const Restructuring& context) {
  double count = 1;
  for (const Index& index : indices) count *= static_cast<double>(context.value_of(index.extent).value_or(small_limit));
  return count;
}

}  // namespace

std::optional<Block> gather_events(const Events& events, Restructuring& context) {
  const Expr& target = events.store.target;
  const auto is_report = [](const Stmt& stmt) { return as<Call>(stmt) != nullptr; };
  if (!events.store.combine || has_load(events.key_number()) || any_statement(events.reports, is_report))
    return std::nullopt;
  const Buffer& buffer = context.facts.buffers.at(target->name);
  KeySolver solver(events, context);
  for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    if (!solver.solve(axis, cast(Type::i64, buffer.shape[axis]))) return std::nullopt;
  }
  if (solver.points.empty() ||
      count_of(solver.points, context) * count_of(solver.free, context) >
          most_tries_an_event * count_of(events.indices, context) * count_of(events.rows, context)) {
    return std::nullopt;
  }

  const Op op = *events.store.combine;
  const Expr total = load(context.names.fresh("total"), target->type);
  const Expr identity = identity_of(op, total->type);
  const Expr happens = both(solver.exists, substitute(events.condition, solver.values));
  Block terms = substitute(rewrite(events.sure_body,
                                   [&](Stmt stmt) -> Block {
                                     const auto* store = as<Store>(stmt);
                                     if (store == nullptr || store->target->name != target->name) return {stmt};
                                     return {assign(total, store->value, op)};
                                   }),
                           solver.values);
  if (terms.size() == 1 && as<Store>(terms[0]) != nullptr) {
    terms = {assign(total, select(happens, as<Store>(terms[0])->value, identity), op)};
  } else {
    terms = guarded(happens, std::move(terms));
  }
  for (auto index = solver.free.rbegin(); index != solver.free.rend(); ++index)
    terms = {across(Level::none, variable(index->name), index->extent, std::move(terms), LoopKind::reduction)};

  const Expr element = with_args(target, solver.subscripts);
  // A point that has no event may lie outside the array.
  Expr is_inside = boolean(true);
  for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis)
    is_inside =
        both(is_inside, both(less_equal(0, element->args[axis]), less(element->args[axis], buffer.shape[axis])));
  Block body = {declare(total->name, total->type), assign(total, identity)};
  append(body, std::move(terms));
  append(body, guarded(is_inside, {assign(element, total, op)}));
  return simplify(over_all(solver.points, std::move(body)), context.facts.ranges);
}

}  // namespace warploom
