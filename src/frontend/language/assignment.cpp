#include "frontend/language/assignment.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/language/complex.h"
#include "frontend/language/expressions.h"
#include "frontend/language/nests.h"
#include "frontend/language/open_nest.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;

[[noreturn]] void refuse(const Term& target, const char* problem, const char* hint) {
  throw Error(target.span, fmt::format(fmt::runtime(problem), target.text),
              fmt::format(fmt::runtime(hint), target.text));
}

const Symbol& target_symbol(const Term& target, const Context& context) {
  const Symbol* symbol =
      target.kind == Kind::element ? &context.array_of(target) : context.scope.find_scalar(target.text);
  if (symbol == nullptr && context.scope.find_array(target.text) != nullptr) {
    refuse(target, "'{}' is an array, and needs subscripts", "name its indices, as in '{}[i] = ...'");
  }
  if (symbol == nullptr && context.definitions->constants.contains(target.text)) {
    refuse(target, "'{}' is a constant, so it cannot change", "use a 'var' of another name");
  }
  if (symbol == nullptr) refuse(target, "unknown name '{}'", "define it with 'let {0} = ...' or 'var {0}: f32'");
  require_writable(*symbol, target);
  return *symbol;
}

/// The names within a subscript, outside any reduction.
void collect_names(const Term& term, std::vector<const Term*>& names) {
  if (term.kind == Kind::name) names.push_back(&term);
  if (term.kind == Kind::reduction || term.kind == Kind::range) return;
  for (const Term& arg : term.args) collect_names(arg, names);
}

/// Whether `name` is an argument of one of the file's functions, where an array's name stands for the array.
bool passes_whole(const Term& term, const Term& name, const Context& context) {
  const bool is_own_call = term.kind == Kind::call && context.definitions->functions.contains(term.text);
  return std::ranges::any_of(
      term.args, [&](const Term& arg) { return &arg == &name ? is_own_call : passes_whole(arg, name, context); });
}

/// Binds the indices on the left that nothing else binds, from left to right.
void bind_free_indices(const ast::Assignment& assignment, OpenNest& loops, Context& context) {
  const Term& target = assignment.target;
  std::vector<const Term*> names;
  for (const Term& subscript : target.args) {
    if (subscript.kind == Kind::range && context.scope.find_scalar(subscript.text) != nullptr) {
      throw Error(subscript.span, fmt::format("'{}' is bound already", subscript.text), "give this index another name");
    }
    if (subscript.kind == Kind::range) loops.add_stated(subscript);
    names.clear();
    collect_names(subscript, names);
    for (const Term* name : names) {
      if (context.scope.find_scalar(name->text) != nullptr || context.definitions->constants.contains(name->text))
        continue;
      if (whole_array(*name, context) != nullptr && passes_whole(subscript, *name, context)) continue;
      const auto is_alone = [&](const Term& other) { return other.kind == Kind::name && other.text == name->text; };
      Term outline = {.kind = Kind::element, .text = target.text, .span = target.span};
      for (const Term& other : target.args) outline.args.push_back(is_alone(other) ? other : Term{});
      if (std::ranges::any_of(target.args, is_alone)) {
        loops.add_inferred(*name, {&outline});
      } else {
        loops.add_inferred(*name, {&target, &assignment.value});
      }
    }
  }
}

/// The right side in the type that the store takes it in.
Value stored_value(Element element, const std::optional<Op>& combine, const Value& value, const SourceSpan& span,
                   const Numbers& numbers) {
  if (element.complex && (combine == Op::min || combine == Op::max)) {
    throw Error(span, "complex numbers have no order", "use 'real(z)', 'imag(z)' or 'abs(z)'");
  }
  if (element.complex && combine && !value.imaginary) return {convert(element.type, value)};
  if (!combine || element.complex || value.imaginary) return convert(element, value, span);
  const Type type = carried(element.type);
  const Expr operand = numbers.beside(value, type);
  const bool orders = combine == Op::min || combine == Op::max;
  if (orders && !is_float(type) && !is_float(operand->type) &&
      (element.type == Type::u64 || operand->type == Type::u64)) {
    return {cast(Type::u64, operand)};
  }
  const bool wraps_alike = !is_float(operand->type) && !orders && element.type != Type::boolean;
  return {is_float(type) || operand->type <= type || wraps_alike ? cast(type, operand)
                                                                 : cast(wide(operand->type), operand)};
}

Block make_stores(const Value& target, const std::optional<Op>& combine, Value value, const SourceSpan& span,
                  Context& context) {
  if (!target.imaginary) {
    if (!combine || value.expr->type == carried(target.expr->type)) return stores_of(target, value, span, combine);
    // As `n += 0.5` on an integer: the operator works in the wider type.
    return stores_of(target, {convert(target.expr->type, {context.numbers.apply(*combine, target, value, span)})},
                     span);
  }
  if (combine == Op::add && !value.imaginary) return stores_of(real_part(target), value, span, combine);
  Block result;
  if (combine == Op::mul) value = complex_operation(Op::mul, target, value, span, context, result);
  // The second part must not read what the first has written.
  Value place = target;
  const std::string& array = target.expr->name;
  if (mentions(value.imaginary, array)) value = context.named("next", value, span, result);
  if (std::ranges::any_of(place.expr->args, [&](const Expr& subscript) { return mentions(subscript, array); })) {
    std::vector<Expr> subscripts = place.imaginary->args;
    for (Expr& subscript : std::span(subscripts).first(subscripts.size() - 1))
      subscript = context.named("at", {subscript}, span, result).expr;
    place.imaginary = with_args(place.imaginary, std::move(subscripts));
  }
  append(result, stores_of(place, value, span, combine == Op::add ? combine : std::nullopt));
  return result;
}

/// Whether one element of the statement may read what another writes.
bool reads_other_elements(const Block& body, const Value& place, const Value& value, const std::vector<For>& loops) {
  const Expr& target = place.expr;
  const auto varies = [&](const Expr& subscript) {
    return std::ranges::any_of(loops, [&](const For& loop) { return mentions(subscript, loop.index->name); }) ||
           contains(subscript, [](const Expr& node) { return node->op == Op::load; });
  };
  const bool written_once = std::ranges::all_of(
      loops, [&](const For& loop) { return std::ranges::find(target->args, loop.index) != target->args.end(); });
  bool found = false;
  const auto examine = [&](const Expr& read) {
    if (read->op != Op::load || read->name != target->name ||
        ((read == target || read == place.imaginary) && written_once))
      return;
    for (std::size_t axis = 0; axis < read->args.size() - (place.imaginary ? 1 : 0); ++axis) {
      const Expr& written = target->args[axis];
      if (!varies(written) && constant_difference(read->args[axis], written).value_or(0) != 0) return;
    }
    found = true;
  };
  visit_expressions(body, examine);
  visit(value.expr, examine);
  if (value.imaginary) visit(value.imaginary, examine);
  return found;
}

/// An assignment whose parts are elaborated, and whose indices are still bound.
struct IndexStatement {
  Context& context;
  OpenNest& nest;
  Value target;
  std::optional<Op> combine;
  Block for_target;  ///< What the subscripts need.
  Block for_value;
  Value value;
  SourceSpan span;

  Block directly() const {
    Block body = for_value;
    append(body, for_target);
    append(body, make_stores(target, combine, value, span, context));
    return nest.around(std::move(body), span);
  }

  /// Whether the array also decides where the statement writes.
  bool steers_itself() const {
    const std::string& array = target.expr->name;
    const Effects effects = effects_of(nest.around(for_target, span));
    return effects.reads.contains(array) ||
           std::ranges::any_of(target.expr->args, [&](const Expr& expr) { return mentions(expr, array); });
  }

  /// Computes every value into a temporary, then stores them. Empty if the temporary's shape is not evident.
  Block through_new_values() const {
    std::vector<Expr> shape;
    std::vector<Expr> subscripts;
    for (const For& loop : nest.loops()) {
      const auto hull = context.intervals.hull(loop);
      if (!hull || nest.has_preambles()) return {};
      shape.push_back(context.intervals.length(*hull));
      subscripts.push_back(loop.index - hull->begin);
    }
    Block result;
    const Element element = {value.expr->type, bool(value.imaginary)};
    const Value held =
        context.declare(Symbol::Role::let, target.expr->name + "_new", element, shape, span, result).at(subscripts);
    Block compute = for_value;
    append(compute, stores_of(held, value, span));
    Block store = for_target;
    append(store, make_stores(target, combine, held, span, context));
    append(result, nest.around(std::move(compute), span));
    append(result, nest.around(std::move(store), span));
    return result;
  }

  /// Copies the whole array, and reads from the copy.
  Block through_old_values(const Symbol& array) const {
    Block result;
    const std::string& name = array.buffer.name;
    const std::vector<Expr> shape(array.buffer.shape.begin(), array.buffer.shape.begin() + std::ssize(array.axes));
    const Symbol old = context.declare(Symbol::Role::let, name + "_old", array.element(), shape, span, result);
    append(result, context.fill(old, span, [&](const std::vector<Expr>& at) { return array.at(at); }));
    const auto from_copy = [&](const Expr& expr) {
      return !expr ? expr : rewrite(expr, [&](const Expr& node) {
        return node->op == Op::load && node->name == name ? load(old.buffer.name, node->type, node->args) : node;
      });
    };
    const auto in_array = [&](const Expr& element) {
      return !element ? element : load(name, element->type, from_copy(element)->args);
    };
    // A note keeps the place of the stores, whose own reads are of the array itself.
    Block body = for_value;
    append(body, for_target);
    body.push_back({Note{}, span});
    append(result, rewrite(map_expressions(nest.around(std::move(body), span), from_copy), [&](Stmt stmt) -> Block {
             if (as<Note>(stmt) == nullptr) return {std::move(stmt)};
             return make_stores({in_array(target.expr), false, in_array(target.imaginary)}, combine,
                                {from_copy(value.expr), false, from_copy(value.imaginary)}, span, context);
           }));
    return result;
  }
};

}  // namespace

void require_writable(const Symbol& symbol, const Term& target) {
  switch (symbol.role) {
    case Symbol::Role::input: refuse(target, "'{}' is read-only", "declare it as 'inout {}', or write to a result");
    case Symbol::Role::let:
      refuse(target, "'{}' is defined by 'let', so it cannot change", "declare it with 'var {}: ...'");
    case Symbol::Role::size: refuse(target, "'{}' is a size, so it cannot change", "use a 'var' of another name");
    case Symbol::Role::index: refuse(target, "'{}' is an index, so it cannot change", "use a 'var' of another name");
    case Symbol::Role::writable: break;
  }
}

Block assign(const ast::Assignment& assignment, const SourceSpan& span, Context& context) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): binding an index may move the symbol.
  const Symbol array = target_symbol(assignment.target, context);
  OpenNest nest(context);
  bind_free_indices(assignment, nest, context);
  IndexStatement statement = {.context = context, .nest = nest, .combine = assignment.combine, .span = span};
  statement.target = element_of(assignment.target, context, statement.for_target);
  const Value value = number_of(assignment.value, context, statement.for_value);
  statement.value = stored_value(array.element(), assignment.combine, value, span, context.numbers);
  Block result;
  if (nest.loops().empty()) {
    result = statement.directly();
  } else if (!statement.steers_itself()) {
    const bool overlaps = reads_other_elements(statement.for_value, statement.target, statement.value, nest.loops());
    result = overlaps ? statement.through_new_values() : statement.directly();
  }
  if (result.empty()) result = statement.through_old_values(array);
  nest.close();
  return result;
}

}  // namespace warploom::frontend
