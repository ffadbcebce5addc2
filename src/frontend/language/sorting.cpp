#include "frontend/language/sorting.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/language/expressions.h"
#include "frontend/language/open_nest.h"
#include "frontend/language/unsigned.h"
#include "ir/sorts.h"

namespace warploom::frontend {
namespace {

constexpr const char* argsort_hint = "write 'let order[r, k] = argsort(x[r, c] for c)'";

/// The index on the left that counts the places: the last one that has no range of its own and picks no keys.
std::size_t place_axis(const ast::Definition& definition) {
  const std::vector<ast::Term>& indices = definition.target.args;
  const ast::Term& sorted = definition.value.args[1];
  for (std::size_t axis = indices.size(); axis-- > 0;) {
    const ast::Term& index = indices[axis];
    if (index.args.empty() && (index.text == sorted.text || !uses_name(definition.value, index.text))) return axis;
  }
  throw Error(definition.target.span,
              fmt::format("'{}' needs an index for the places, which takes the range of '{}'", definition.target.text,
                          sorted.text),
              fmt::format("{}, and read as many places as you need", argsort_hint));
}

}  // namespace

void refuse_argsort(const ast::Term& term) {
  throw Error(term.span, "'argsort' runs over one index, and is the whole right side of a 'let'", argsort_hint);
}

Block define_order(const ast::Definition& definition, const SourceSpan& span, Context& context) {
  const ast::Term& call = definition.value;
  if (call.args.size() != 2) refuse_argsort(call);
  const std::size_t axis = place_axis(definition);
  OpenNest nest(context);
  for (const ast::Term& index : definition.target.args) {
    if (&index != &definition.target.args[axis]) nest.add_inferred(index, {&call});
  }
  nest.add_inferred(call.args[1], {call.args.data()});

  Symbol order = {.buffer = {context.scope.unique_name(definition.target.text), Type::i64, {}, Space::registers}};
  std::vector<Expr> subscripts;
  for (const For& loop : nest.loops()) {
    if (!context.intervals.is_uniform(loop) || as_integer(loop.step) != 1) {
      throw Error(call.span, "the ranges of 'argsort' cannot have a step, or depend on an index or on data",
                  "send elements to the end with a condition: 'x[r, c] if c < n[r] else inf'");
    }
    order.axes.push_back({loop.begin, loop.end});
    order.buffer.shape.push_back(context.intervals.length(order.axes.back()));
    subscripts.push_back(loop.index - loop.begin);
  }
  Block compute;
  Expr value = context.numbers.alone(value_of(call.args[0], context, compute));
  if (value->type == Type::u64) value = in_signed_order(value);
  nest.close();

  // The sort compares each key many times, so they are computed first.
  const Buffer keys = {context.scope.unique_name(definition.target.text + "_keys"), carried(value->type),
                       order.buffer.shape, Space::registers};
  compute.push_back({Store{load(keys.name, keys.type, subscripts), cast(keys.type, value)}, span});
  Block result = {{Decl{keys}, span}};
  append(result, nest.around(std::move(compute), span));

  const For sorted = nest.loops().back();
  nest.loops().pop_back();
  subscripts.back() = sorted.index;
  Sort sort = {.index = sorted.index,
               .extent = keys.shape.back(),
               .key = load(keys.name, keys.type, subscripts),
               .axis = axis,
               .value = sorted.begin + sorted.index,
               .limit = keys.shape.back()};
  const auto move_last_to_axis = [&](auto& list) {
    std::rotate(list.begin() + static_cast<std::ptrdiff_t>(axis), list.end() - 1, list.end());
  };
  move_last_to_axis(order.axes);
  move_last_to_axis(order.buffer.shape);
  move_last_to_axis(subscripts);
  sort.target = load(order.buffer.name, Type::i64, subscripts);
  result.push_back({Decl{order.buffer}, span});
  const Stmt counting =
      sort_by_counting(sort, context.scope.unique_name("place"), context.scope.unique_name("other"), span);
  append(result, nest.around({counting}, span));
  context.scope.define(definition.target.text, order);
  return result;
}

}  // namespace warploom::frontend
