#include "frontend/language/elaborate.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/language/assignment.h"
#include "frontend/language/expressions.h"
#include "frontend/language/hold_wide.h"
#include "frontend/language/open_nest.h"
#include "frontend/language/sorting.h"
#include "frontend/language/zeroing.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;
using Role = Symbol::Role;

/// Adds the names in a parameter's extent to `sizes`, in order of first appearance.
void collect_sizes(const Term& extent, std::vector<std::string>& sizes, std::set<std::string>& seen) {
  if (extent.kind == Kind::name && seen.insert(extent.text).second) sizes.push_back(extent.text);
  const bool arithmetic = extent.kind == Kind::binary &&
                          (extent.text == "+" || extent.text == "-" || extent.text == "*" || extent.text == "//");
  if (!arithmetic && extent.kind != Kind::name && extent.kind != Kind::integer) {
    throw Error(extent.span, "this cannot be part of a parameter's shape",
                "a shape is made of sizes, whole numbers and + - * //");
  }
  for (const Term& arg : extent.args) collect_sizes(arg, sizes, seen);
}

/// The kernel's sizes and parameters, without their shapes.
Kernel outline_of(const ast::Function& function) {
  Kernel kernel = {.name = function.name, .span = function.span};
  std::set<std::string> sizes;
  for (const auto* group : {&function.parameters, &function.results}) {
    for (const ast::Declaration& declaration : *group) {
      for (const Term& extent : declaration.shape) collect_sizes(extent, kernel.sizes, sizes);
      Passing passing = declaration.bracketed ? Passing::in : Passing::value;
      if (declaration.inout) passing = Passing::inout;
      if (group == &function.results) passing = Passing::out;
      kernel.parameters.push_back({{declaration.name, declaration.type}, passing, declaration.span});
    }
  }
  std::set<std::string> names;
  for (const Parameter& parameter : kernel.parameters) {
    const std::string& name = parameter.buffer.name;
    if (sizes.contains(name)) {
      throw Error(parameter.span, fmt::format("'{}' is both a parameter and a size", name),
                  "a name in a shape is bound by the arrays passed, and needs no parameter");
    }
    if (!names.insert(name).second) {
      throw Error(parameter.span, fmt::format("'{}' is declared twice", name),
                  fmt::format("rename one; an array that is both read and written is 'inout {}'", name));
    }
  }
  return kernel;
}

Type real_type(const Kernel& kernel) {
  const auto is_f64 = [](const Parameter& parameter) { return parameter.buffer.type == Type::f64; };
  return std::ranges::any_of(kernel.parameters, is_f64) ? Type::f64 : Type::f32;
}

/// A `let` has its expression's wide type, or the type of its outermost cast.
Expr let_value(const Term& term, Context& context, Block& before) {
  const Expr value = context.numbers.alone(value_of(term, context, before));
  return term.kind == Kind::call && type_named(term.text) ? value : cast(wide(value->type), value);
}

/// Small index arithmetic is put in place of its name, where analysis can see it.
bool is_worth_inlining(const Expr& value) {
  constexpr std::size_t most_nodes = 24;
  return size_of(value) <= most_nodes &&
         !contains(value, [](const Expr& node) { return node->op == Op::load || is_float(node->type); });
}

class Elaborator {
 public:
  Elaborator(const ast::Function& function, std::size_t& nodes)
      : function_(function),
        kernel_(outline_of(function)),
        context_{{}, Intervals(kernel_), Numbers(real_type(kernel_)), nodes} {}

  Kernel run() {
    define_signature();
    Block body = block(function_.body);
    kernel_.body = std::move(context_.checks);
    append(kernel_.body, std::move(body));
    return hold_wide(zero_unwritten(std::move(kernel_), zeroed_));
  }

 private:
  void define_signature() {
    for (const std::string& size : kernel_.sizes) {
      signature_.insert(context_.scope.unique_name(size));
      context_.scope.define(size, {Role::size, variable(size)});
    }
    auto parameter = kernel_.parameters.begin();
    for (const auto* group : {&function_.parameters, &function_.results}) {
      for (const ast::Declaration& declaration : *group) {
        signature_.insert(context_.scope.unique_name(declaration.name));
        parameter->buffer.shape = shape_of(declaration);
        if (parameter->passing == Passing::value) {
          context_.scope.define(declaration.name, {Role::input, variable(declaration.name, declaration.type)});
        } else {
          define_buffer(declaration.name, parameter->buffer,
                        parameter->passing == Passing::in ? Role::input : Role::writable);
        }
        ++parameter;
      }
    }
  }

  std::vector<Expr> shape_of(const ast::Declaration& declaration) {
    std::vector<Expr> shape;
    for (const Term& term : declaration.shape) {
      Block unused;
      shape.push_back(integer_of(term, "an extent", context_, unused));
      if (!context_.intervals.is_uniform(shape.back())) {
        throw Error(term.span, "an extent cannot depend on an index or on data",
                    "declare the largest size that it needs");
      }
      if (as_integer(shape.back()).value_or(0) < 0) {
        throw Error(term.span, "an extent cannot be negative", "an extent of 0 gives an empty array");
      }
    }
    return shape;
  }

  void define_buffer(const std::string& name, const Buffer& buffer, Role role) {
    Symbol symbol = {.role = role, .buffer = buffer};
    if (buffer.shape.empty()) symbol.value = load(buffer.name, buffer.type);
    for (const Expr& extent : buffer.shape) symbol.axes.push_back({constant(Type::i64, 0), extent});
    context_.scope.define(name, symbol);
  }

  /// Hiding a result would leave it zero without a word, so the signature's names stay in force.
  void check_new_name(const std::string& name, const SourceSpan& span) const {
    if (!signature_.contains(name)) return;
    throw Error(span, fmt::format("'{}' is already a parameter, a result or a size", name),
                "choose another name; to write a result, leave out the 'let' or 'var'");
  }

  Block block(const ast::Body& body) {
    const std::size_t mark = context_.scope.open();
    Block result;
    for (const ast::Statement& statement : body) {
      const SourceSpan& span = statement.span;
      append(result, match(
                         statement, [&](const ast::Assignment& node) { return assign(node, span, context_); },
                         [&](const ast::Definition& node) { return definition(node, span); },
                         [&](const ast::Variable& node) { return declaration(node, span); },
                         [&](const ast::Loop& node) { return loop(node, span); },
                         [&](const ast::Branch& node) { return branch(node, span); }));
    }
    context_.scope.close(mark);
    return result;
  }

  Block loop(const ast::Loop& node, const SourceSpan& span) {
    OpenNest nest(context_);
    nest.add_stated(node.range);
    nest.loops()[0].level = node.level;
    nest.loops()[0].width = node.width;
    Block body = block(node.body);
    nest.close();
    return nest.around(std::move(body), span);
  }

  Block branch(const ast::Branch& node, const SourceSpan& span) {
    Block result;
    If choice = {condition_of(node.condition, context_, result), block(node.then), block(node.otherwise)};
    result.push_back({std::move(choice), span});
    return result;
  }

  Block declaration(const ast::Variable& node, const SourceSpan& span) {
    const ast::Declaration& declared = node.declaration;
    check_new_name(declared.name, declared.span);
    const Buffer buffer = {context_.scope.unique_name(declared.name), declared.type, shape_of(declared),
                           Space::registers};
    Block result;
    const Expr initial = node.value ? convert(buffer.type, value_of(*node.value, context_, result)) : Expr();
    if (initial && !buffer.shape.empty()) {
      throw Error(node.value->span, "an array starts as zeros, and takes no first value",
                  fmt::format("assign to it afterwards: '{}[i] = ...'", declared.name));
    }
    for (const Expr& extent : buffer.shape) {
      if (context_.intervals.proves_at_most(0, extent)) continue;
      context_.require(less_equal(0, extent), fmt::format("an extent of '{}' is negative", declared.name), span);
    }
    result.push_back({Decl{buffer}, span});
    if (initial) result.push_back({Store{load(buffer.name, buffer.type), initial}, span});
    if (!initial) zeroed_.insert(buffer.name);
    define_buffer(declared.name, buffer, Role::writable);
    return result;
  }

  Block definition(const ast::Definition& node, const SourceSpan& span) {
    check_new_name(node.target.text, node.target.span);
    if (is_argsort(node.value)) {
      for (const Term& index : node.target.args) check_defining_index(index);
      return define_order(node, span, context_);
    }
    if (!node.target.args.empty()) return array_definition(node, span);
    Block result;
    Expr value = let_value(node.value, context_, result);
    if (!is_worth_inlining(value)) {
      const std::string name = context_.scope.unique_name(node.target.text);
      result.push_back({Let{name, value}, span});
      value = variable(name, value->type);
    }
    context_.scope.define(node.target.text, {Role::let, value});
    return result;
  }

  Block array_definition(const ast::Definition& node, const SourceSpan& span) {
    OpenNest nest(context_);
    Symbol array = {.buffer = {.name = context_.scope.unique_name(node.target.text), .space = Space::registers}};
    std::vector<Expr> subscripts;
    for (const Term& index : node.target.args) {
      check_defining_index(index);
      nest.add_inferred(index, {&node.value});
      const For& axis = nest.loops().back();
      if (!context_.intervals.is_uniform(axis) || as_integer(axis.step) != 1) array.ragged.insert(array.axes.size());
      auto range = context_.intervals.hull(axis);
      if (!range) range = context_.implied_range(index, {&node.value});
      if (!range) {
        throw Error(index.span,
                    fmt::format("the range of '{}' has no evident bound, so the array has no shape", index.text),
                    "declare the array with 'var', then assign to it");
      }
      array.axes.push_back(*range);
      array.buffer.shape.push_back(context_.intervals.length(*range));
      subscripts.push_back(axis.index - range->begin);
    }
    Block body;
    const Expr value = let_value(node.value, context_, body);
    nest.close();
    array.buffer.type = value->type;
    if (!array.ragged.empty()) zeroed_.insert(array.buffer.name);
    context_.scope.define(node.target.text, array);
    body.push_back({Store{load(array.buffer.name, value->type, subscripts), value}, span});
    Block result = {{Decl{array.buffer}, span}};
    append(result, nest.around(std::move(body), span));
    return result;
  }

  void check_defining_index(const Term& index) const {
    if (index.kind != Kind::name && index.kind != Kind::range) {
      throw Error(index.span, "a 'let' array takes plain indices on the left",
                  "declare it with 'var' to write parts of it");
    }
    if (context_.scope.find_scalar(index.text) != nullptr) {
      throw Error(index.span, fmt::format("'{}' is bound already", index.text),
                  "a 'let' defines a whole array: leave this axis out, or give its index another name");
    }
  }

  const ast::Function& function_;
  Kernel kernel_;
  Context context_;
  std::set<std::string> signature_;
  std::set<std::string> zeroed_;  ///< Temporaries that start as zeros.
};

}  // namespace

Kernel elaborate(const ast::Function& function, std::size_t& nodes) { return Elaborator(function, nodes).run(); }

}  // namespace warploom::frontend
