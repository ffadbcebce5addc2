#include "frontend/language/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/language/expressions.h"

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

std::string unused_name(std::string name, const ast::Function& function) {
  while (function.names.contains(name)) name += '_';
  return name;
}

}  // namespace

std::vector<std::string> sizes_of(const ast::Function& function, const ast::Definitions& definitions) {
  std::vector<std::string> sizes;
  std::set<std::string> seen;
  for (const auto* group : {&function.parameters, &function.results}) {
    for (const ast::Declaration& declaration : *group) {
      for (const Term& extent : declaration.shape) collect_sizes(extent, sizes, seen);
    }
  }
  std::erase_if(sizes, [&](const std::string& name) {
    const bool is_faulty = definitions.faulty.contains(name) && !definitions.kernels.contains(name);
    return definitions.constants.contains(name) || is_faulty;
  });
  std::set<std::string> names;
  for (const auto* group : {&function.parameters, &function.results}) {
    for (const ast::Declaration& declaration : *group) {
      const std::string& name = declaration.name;
      if (seen.contains(name)) {
        throw Error(declaration.span, fmt::format("'{}' is both a parameter and a size", name),
                    "a name in a shape is bound by the arrays passed, and needs no parameter");
      }
      if (!names.insert(name).second) {
        throw Error(declaration.span, fmt::format("'{}' is declared twice", name),
                    fmt::format("rename one; an array that is both read and written is 'inout {}'", name));
      }
    }
  }
  return sizes;
}

std::set<std::string> signature_names(const ast::Function& function, const ast::Definitions& definitions) {
  const std::vector<std::string> sizes = sizes_of(function, definitions);
  std::set<std::string> names(sizes.begin(), sizes.end());
  for (const auto* group : {&function.parameters, &function.results}) {
    for (const ast::Declaration& declaration : *group) names.insert(declaration.name);
  }
  return names;
}

Passing passing_of(const ast::Declaration& declaration, bool is_result) {
  if (is_result) return Passing::out;
  if (declaration.inout) return Passing::inout;
  return declaration.bracketed ? Passing::in : Passing::value;
}

Type real_type(const ast::Function& function) {
  const auto is_f64 = [](const ast::Declaration& declared) { return element_named(declared.type)->type == Type::f64; };
  return std::ranges::any_of(function.parameters, is_f64) || std::ranges::any_of(function.results, is_f64) ? Type::f64
                                                                                                           : Type::f32;
}

std::vector<Expr> shape_of(const ast::Declaration& declaration, Context& context) {
  std::vector<Expr> shape;
  for (const Term& term : declaration.shape) {
    Block unused;
    shape.push_back(integer_of(term, "an extent", context, unused));
    if (!context.intervals.is_uniform(shape.back())) {
      throw Error(term.span, "an extent cannot depend on an index or on data",
                  "declare the largest size that it needs");
    }
    if (as_integer(shape.back()).value_or(0) < 0) {
      throw Error(term.span, "an extent cannot be negative", "an extent of 0 gives an empty array");
    }
  }
  return shape;
}

Kernel outline_of(const ast::Function& function, const ast::Definitions& definitions) {
  Kernel kernel = {.name = function.name, .sizes = sizes_of(function, definitions), .span = function.span};
  for (const auto* group : {&function.parameters, &function.results}) {
    for (const ast::Declaration& declaration : *group) {
      const Passing passing = passing_of(declaration, group == &function.results);
      const Element element = *element_named(declaration.type);
      kernel.parameters.push_back({{declaration.name, element.type}, passing, declaration.span, element.complex});
      if (!element.complex || passing != Passing::value) continue;
      kernel.parameters.push_back(
          {{unused_name(declaration.name + "_imag", function), element.type}, passing, declaration.span, true});
    }
  }
  return kernel;
}

void define_signature(const ast::Function& function, Kernel& outline, Context& context) {
  for (const std::string& size : outline.sizes)
    context.scope.define(context.scope.unique_name(size), {Role::size, {variable(size)}});
  for (const Parameter& parameter : outline.parameters) context.scope.unique_name(parameter.buffer.name);
  auto parameter = outline.parameters.begin();
  const auto next_variable = [&] {
    const Buffer& scalar = (parameter++)->buffer;
    return variable(scalar.name, scalar.type);
  };
  for (const auto* group : {&function.parameters, &function.results}) {
    for (const ast::Declaration& declaration : *group) {
      const Element element = *element_named(declaration.type);
      Symbol symbol = {Role::input};
      if (parameter->passing == Passing::value) {
        symbol.value.expr = next_variable();
        if (element.complex) symbol.value.imaginary = next_variable();
      } else {
        const Role role = parameter->passing == Passing::in ? Role::input : Role::writable;
        symbol = symbol_in_memory(role, declaration.name, element, shape_of(declaration, context), Space::global);
        (parameter++)->buffer = symbol.buffer;
      }
      context.scope.define(declaration.name, symbol);
    }
  }
}

}  // namespace warploom::frontend
