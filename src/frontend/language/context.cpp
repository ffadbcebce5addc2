#include "frontend/language/context.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/language/nests.h"
#include "frontend/limits.h"
#include "ir/print.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;

/// One axis of one element in the text.
struct Use {
  const Term* element;
  std::size_t axis;
};

void collect_uses(const Term& term, const std::string& index, std::vector<Use>& uses) {
  const auto rebinds = [&](const Term& arg) { return arg.kind == Kind::range && arg.text == index; };
  const bool shadowed = term.kind == Kind::reduction && std::ranges::any_of(term.args, rebinds);
  for (std::size_t position = shadowed ? 1 : 0; position < term.args.size(); ++position) {
    const Term& arg = term.args[position];
    if (term.kind == Kind::element && arg.kind == Kind::name && arg.text == index) uses.push_back({&term, position});
    collect_uses(arg, index, uses);
    if (shadowed && rebinds(arg)) break;
  }
}

std::string describe(const Use& use, const Interval& range) {
  const auto text = [](const Expr& expr) { return as_integer(expr) ? std::to_string(expr->integer) : print(expr); };
  return fmt::format("axis {} of '{}' ({}..{})", use.axis, use.element->text, text(range.begin), text(range.end));
}

}  // namespace

void Context::spend(std::size_t count, const SourceSpan& span) {
  nodes += count;
  if (nodes > limits::nodes) refuse_size(span);
}

Expr Context::again(const Expr& expr, const SourceSpan& span) {
  spend(size_of(expr), span);
  return expr;
}

Value Context::shared(Value value, const SourceSpan& span, Block& before) {
  constexpr std::size_t most_repeated_nodes = 32;
  for (Expr* part : {&value.expr, &value.imaginary}) {
    if (*part && size_of(*part) > most_repeated_nodes) *part = named("t", {*part}, span, before).expr;
  }
  return value;
}

Value Context::named(const std::string& stem, Value value, const SourceSpan& span, Block& before) {
  for (const auto& [part, suffix] :
       {std::pair(&value.expr, value.imaginary ? "_re" : ""), std::pair(&value.imaginary, "_im")}) {
    if (!*part) continue;
    const std::string name = scope.unique_name(stem + suffix);
    before.push_back({Let{name, *part}, span});
    *part = variable(name, (*part)->type);
  }
  return value;
}

Symbol Context::declare(Symbol::Role role, const std::string& stem, Element element, std::vector<Expr> shape,
                        const SourceSpan& span, Block& before) {
  Symbol symbol = symbol_in_memory(role, scope.unique_name(stem), element, std::move(shape), Space::registers);
  if (element.complex) paired.insert(symbol.buffer.name);
  before.push_back({Decl{symbol.buffer}, span});
  return symbol;
}

Block Context::fill(const Symbol& array, const SourceSpan& span,
                    const std::function<Value(const std::vector<Expr>&)>& value_at) {
  std::vector<For> loops;
  std::vector<Expr> indices;
  for (std::size_t axis = 0; axis < array.axes.size(); ++axis) {
    loops.push_back(loop_over(scope.unique_name("i"), 0, array.buffer.shape[axis]));
    indices.push_back(loops.back().index);
  }
  return nest(std::move(loops), stores_of(array.at(indices), value_at(indices), span), span);
}

void Context::begin_call(const void* definition, const Term& call) {
  if (std::ranges::count(calls, definition) > 0) {
    throw Error(call.span, fmt::format("'{}' is used inside itself, and there is no recursion", call.text),
                "repeat work with 'for' or 'while'");
  }
  if (std::ssize(calls) == limits::block_depth) refuse_depth(call.span, limits::block_depth);
  calls.push_back(definition);
}

void Context::refuse_if_faulty(const std::string& name) const {
  if (const auto found = definitions->faulty.find(name); found != definitions->faulty.end()) throw found->second;
}

void Context::require(const Expr& condition, const std::string& message, const SourceSpan& span) {
  const auto same = [&](const Stmt& check) { return as<Check>(check)->condition == condition; };
  if (as_integer(condition) == 1 || std::ranges::any_of(checks, same)) return;
  checks.push_back({Check{again(condition, span), message}, span});
}

void Context::require_extent(const Expr& extent, const std::string& array, const SourceSpan& span) {
  if (!intervals.proves_at_most(0, extent))
    require(less_equal(0, extent), fmt::format("an extent of '{}' is negative", array), span);
}

void Context::bind(const std::string& name, const For& loop, const SourceSpan& span) {
  if (intervals.depth() == limits::nested_indices) {
    throw Error(span, fmt::format("more indices are nested here than the limit of {}", limits::nested_indices),
                "merge some axes, or split the statement");
  }
  again(loop.begin, span);
  again(loop.end, span);
  scope.define(name, {.role = Symbol::Role::index, .value = {loop.index}});
  intervals.enter(loop);
}

void Context::unbind(const std::vector<For>& loops, std::size_t mark) {
  for (const For& loop : loops) intervals.leave(loop);
  scope.close(mark);
}

const Symbol& Context::array_of(const Term& element) const {
  const Symbol* scalar = scope.find_scalar(element.text);
  const Symbol* array = element.args.empty() && scalar != nullptr ? scalar : scope.find_array(element.text);
  if (array == nullptr && scalar != nullptr) {
    throw Error(element.span, fmt::format("'{}' is a scalar, not an array", element.text), "drop the subscripts");
  }
  if (array == nullptr) {
    throw Error(element.span, fmt::format("unknown array '{}'", element.text),
                suggestion(element.text, scope.names(), "make it a parameter, or define it with 'let' or 'var'"));
  }
  const std::size_t rank = array->axes.size();
  if (element.args.size() != rank) {
    throw Error(element.span,
                fmt::format("'{}' has {} {}, but {} given", element.text, rank, rank == 1 ? "axis" : "axes",
                            element.args.size() == 1 ? "1 subscript is"
                                                     : fmt::format("{} subscripts are", element.args.size())),
                "give one subscript for each axis");
  }
  return *array;
}

std::optional<Interval> Context::implied_range(const Term& index, const std::vector<const Term*>& terms) {
  std::vector<Use> uses;
  for (const Term* term : terms) collect_uses(*term, index.text, uses);
  const std::string hint = fmt::format("state its range: '{} in 0..N'", index.text);
  std::optional<Interval> first;
  for (const Use& use : uses) {
    const Symbol& array = array_of(*use.element);
    const SourceSpan& span = use.element->args[use.axis].span;
    if (array.ragged.contains(use.axis)) {
      throw Error(span,
                  fmt::format("this axis of '{}' has a range that varies, so it gives '{}' none", use.element->text,
                              index.text),
                  hint);
    }
    const Interval& range = array.axes[use.axis];
    if (!first) first = range;
    if (range == *first) continue;
    const std::string message = fmt::format("'{}' runs over {} and over {}, which must agree", index.text,
                                            describe(uses[0], *first), describe(use, range));
    for (const auto& [a, b] : {std::pair(first->begin, range.begin), std::pair(first->end, range.end)}) {
      const auto difference = constant_difference(a, b);
      if (!difference) require(equal(a, b), message, span);
      if (difference && *difference != 0) throw Error(span, message, "correct the shapes, or " + hint);
    }
  }
  return first;
}

bool is_worth_inlining(const Value& value) {
  constexpr std::size_t most_nodes = 24;
  return size_of(value.expr) <= most_nodes &&
         !contains(value.expr, [](const Expr& node) { return node->op == Op::load || is_float(node->type); });
}

Error inside_call(const Error& error, const Term& call) {
  return Error(fmt::format("{}\n  in '{}', used at {}", error.what(), call.text, location(call.span)));
}

Block stores_of(const Value& target, const Value& value, const SourceSpan& span, std::optional<Op> combine) {
  Block stores = {{Store{target.expr, value.expr, combine}, span}};
  if (target.imaginary) stores.push_back({Store{target.imaginary, value.imaginary, combine}, span});
  return stores;
}

}  // namespace warploom::frontend
