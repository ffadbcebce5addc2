#include "frontend/language/assignment.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/language/expressions.h"
#include "frontend/language/nests.h"
#include "frontend/language/open_nest.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;

const Symbol& target_symbol(const Term& target, const Context& context) {
  const Symbol* symbol =
      target.kind == Kind::element ? &context.array_of(target) : context.scope.find_scalar(target.text);
  const auto refuse = [&](const char* problem, const char* hint) {
    return Error(target.span, fmt::format(fmt::runtime(problem), target.text),
                 fmt::format(fmt::runtime(hint), target.text));
  };
  if (symbol == nullptr && context.scope.find_array(target.text) != nullptr) {
    throw refuse("'{}' is an array, and needs subscripts", "name its indices, as in '{}[i] = ...'");
  }
  if (symbol == nullptr) throw refuse("unknown name '{}'", "define it with 'let {0} = ...' or 'var {0}: f32'");
  switch (symbol->role) {
    case Symbol::Role::input: throw refuse("'{}' is read-only", "declare it as 'inout {}', or write to a result");
    case Symbol::Role::let:
      throw refuse("'{}' is defined by 'let', so it cannot change", "declare it with 'var {}: ...'");
    case Symbol::Role::size: throw refuse("'{}' is a size, so it cannot change", "use a 'var' of another name");
    case Symbol::Role::index: throw refuse("'{}' is an index, so it cannot change", "use a 'var' of another name");
    case Symbol::Role::writable: break;
  }
  return *symbol;
}

/// The names within a subscript, outside any reduction.
void collect_names(const Term& term, std::vector<const Term*>& names) {
  if (term.kind == Kind::name) names.push_back(&term);
  if (term.kind == Kind::reduction || term.kind == Kind::range) return;
  for (const Term& arg : term.args) collect_names(arg, names);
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
      if (context.scope.find_scalar(name->text) != nullptr) continue;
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
Expr stored_value(Type target, const std::optional<Op>& combine, const Value& value, const Numbers& numbers) {
  if (!combine) return convert(target, value);
  const Type type = carried(target);
  const Expr operand = numbers.beside(value, type);
  const bool wraps_alike =
      !is_float(operand->type) && (combine == Op::add || combine == Op::mul) && target != Type::boolean;
  return is_float(type) || operand->type <= type || wraps_alike ? cast(type, operand)
                                                                : cast(wide(operand->type), operand);
}

Store make_store(const Expr& target, const std::optional<Op>& combine, const Expr& value) {
  if (!combine || value->type == carried(target->type)) return {target, value, combine};
  // As `n += 0.5` on an integer: the operator works in the wider type.
  return {target, convert(target->type, {binary(*combine, target, value)})};
}

/// Whether one element of the statement may read what another writes.
bool reads_other_elements(const Block& body, const Expr& target, const Expr& value, const std::vector<For>& loops) {
  const auto varies = [&](const Expr& subscript) {
    return std::ranges::any_of(loops, [&](const For& loop) { return mentions(subscript, loop.index->name); }) ||
           contains(subscript, [](const Expr& node) { return node->op == Op::load; });
  };
  const bool written_once = std::ranges::all_of(
      loops, [&](const For& loop) { return std::ranges::find(target->args, loop.index) != target->args.end(); });
  bool found = false;
  const auto examine = [&](const Expr& read) {
    if (read->op != Op::load || read->name != target->name || (read == target && written_once)) return;
    for (std::size_t axis = 0; axis < read->args.size(); ++axis) {
      const Expr& written = target->args[axis];
      if (!varies(written) && constant_difference(read->args[axis], written).value_or(0) != 0) return;
    }
    found = true;
  };
  visit_expressions(body, examine);
  visit(value, examine);
  return found;
}

/// An assignment whose parts are elaborated, and whose indices are still bound.
struct IndexStatement {
  OpenNest& nest;
  Expr target;
  std::optional<Op> combine;
  Block for_target;  ///< What the subscripts need.
  Block for_value;
  Expr value;
  SourceSpan span;

  Block directly() const {
    Block body = for_value;
    append(body, for_target);
    body.push_back({make_store(target, combine, value), span});
    return nest.around(std::move(body), span);
  }

  /// Whether the array also decides where the statement writes.
  bool steers_itself() const {
    const auto reads = [&](const Expr& expr) { return mentions(expr, target->name); };
    const Effects effects = effects_of(nest.around(for_target, span));
    return effects.reads.contains(target->name) || std::ranges::any_of(target->args, reads);
  }

  /// Computes every value into a temporary, then stores them. Empty if the temporary's shape is not evident.
  Block through_new_values(Context& context) const {
    Buffer values = {.type = value->type, .space = Space::registers};
    std::vector<Expr> subscripts;
    for (const For& loop : nest.loops()) {
      const auto hull = context.intervals.hull(loop);
      if (!hull || nest.has_preambles()) return {};
      values.shape.push_back(context.intervals.length(*hull));
      subscripts.push_back(loop.index - hull->begin);
    }
    values.name = context.scope.unique_name(target->name + "_new");
    const Expr element = load(values.name, values.type, subscripts);
    Block compute = for_value;
    compute.push_back({Store{element, value}, span});
    Block store = for_target;
    store.push_back({make_store(target, combine, element), span});
    Block result = {{Decl{values}, span}};
    append(result, nest.around(std::move(compute), span));
    append(result, nest.around(std::move(store), span));
    return result;
  }

  /// Copies the whole array, and reads from the copy.
  Block through_old_values(const Buffer& array, Context& context) const {
    const Buffer old = {context.scope.unique_name(array.name + "_old"), array.type, array.shape, Space::registers};
    std::vector<For> loops;
    std::vector<Expr> indices;
    for (const Expr& extent : array.shape) {
      loops.push_back(loop_over(context.scope.unique_name("i"), 0, extent));
      indices.push_back(loops.back().index);
    }
    const auto from_copy = [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) {
        return node->op == Op::load && node->name == array.name ? load(old.name, old.type, node->args) : node;
      });
    };
    const Stmt copy = {Store{load(old.name, old.type, indices), load(array.name, array.type, indices)}, span};
    Block result = {{Decl{old}, span}};
    append(result, frontend::nest(std::move(loops), {copy}, span));
    append(result, rewrite(map_expressions(directly(), from_copy), [&](Stmt stmt) {
             const auto* store = as<Store>(stmt);
             if (store != nullptr && store->target->name == old.name) {
               stmt.node = make_store(load(array.name, array.type, store->target->args), combine, from_copy(value));
             }
             return Block{std::move(stmt)};
           }));
    return result;
  }
};

}  // namespace

Block assign(const ast::Assignment& assignment, const SourceSpan& span, Context& context) {
  const Buffer array = target_symbol(assignment.target, context).buffer;
  OpenNest nest(context);
  bind_free_indices(assignment, nest, context);
  IndexStatement statement = {.nest = nest, .combine = assignment.combine, .span = span};
  statement.target = element_of(assignment.target, context, statement.for_target);
  const Value value = value_of(assignment.value, context, statement.for_value);
  statement.value = stored_value(array.type, assignment.combine, value, context.numbers);
  Block result;
  if (nest.loops().empty()) {
    result = statement.directly();
  } else if (!statement.steers_itself()) {
    const bool overlaps = reads_other_elements(statement.for_value, statement.target, statement.value, nest.loops());
    result = overlaps ? statement.through_new_values(context) : statement.directly();
  }
  if (result.empty()) result = statement.through_old_values(array, context);
  nest.close();
  return result;
}

}  // namespace warploom::frontend
