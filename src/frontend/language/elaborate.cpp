#include "frontend/language/elaborate.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/language/assignment.h"
#include "frontend/language/calls.h"
#include "frontend/language/complex.h"
#include "frontend/language/expressions.h"
#include "frontend/language/hold_wide.h"
#include "frontend/language/nests.h"
#include "frontend/language/open_nest.h"
#include "frontend/language/signature.h"
#include "frontend/language/sorting.h"
#include "frontend/language/zeroing.h"
#include "frontend/limits.h"
#include "ir/exits.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;
using Role = Symbol::Role;

/// A `let` has its expression's wide type, or the type of its outermost cast.
Value let_value(const Term& term, Context& context, Block& before) {
  const Value number = number_of(term, context, before);
  const Expr value = context.numbers.alone(real_part(number));
  if (number.imaginary) return {value, false, context.numbers.alone(imaginary_part(number))};
  return {term.kind == Kind::call && type_named(term.text) ? value : cast(widened(value->type), value)};
}

/// Whether it holds a `break` for the loop around it.
bool breaks(const ast::Statement& statement) {
  const auto* branch = as<ast::Branch>(statement);
  if (branch == nullptr) return as<ast::Break>(statement) != nullptr;
  return std::ranges::any_of(branch->then, breaks) || std::ranges::any_of(branch->otherwise, breaks);
}

class Elaborator {
 public:
  Elaborator(const ast::Function& function, const ast::Definitions& definitions, std::size_t& nodes)
      : function_(function),
        kernel_(outline_of(function, definitions)),
        context_{{}, Intervals(kernel_), Numbers(real_type(function)), nodes, &definitions} {}

  Kernel run() {
    define_signature(function_, kernel_, context_);
    Block body = body_of(function_);
    kernel_.body = std::move(context_.checks);
    append(kernel_.body, std::move(body));
    kernel_ = split_pairs(std::move(kernel_), context_.paired, context_.zeroed);
    return hold_wide(zero_unwritten(std::move(kernel_), context_.zeroed));
  }

 private:
  Block body_of(const ast::Function& function) {
    std::set<std::string> signature = std::exchange(signature_, signature_names(function, *context_.definitions));
    const Expr running = std::exchange(running_, {});
    Block body = block(function.body);
    running_ = running;
    signature_ = std::move(signature);
    return body;
  }

  /// Hiding a result would leave it zero without a word, so the signature's names stay in force.
  void check_new_name(const std::string& name, const SourceSpan& span) const {
    if (!signature_.contains(name)) return;
    throw Error(span, fmt::format("'{}' is already a parameter, a result or a size", name),
                "choose another name; to write a result, leave out the 'let' or 'var'");
  }

  Block block(std::span<const ast::Statement> body) {
    const std::size_t mark = context_.scope.open();
    // The parser has held each kernel to this limit, but calls and what follows a `break` add to it.
    if (++depth_ > 2 * limits::block_depth && !body.empty()) refuse_depth(body[0].span, 2 * limits::block_depth);
    Block result;
    for (std::size_t at = 0; at < body.size(); ++at) {
      append(result, statement(body[at]));
      if (at + 1 == body.size() || !breaks(body[at])) continue;
      result.push_back({If{running_, block(body.subspan(at + 1))}, body[at + 1].span});
      break;
    }
    --depth_;
    context_.scope.close(mark);
    return result;
  }

  Block statement(const ast::Statement& written) {
    const SourceSpan& span = written.span;
    return match(
        written,
        [&](const ast::Assignment& node) {
          const bool is_call = node.target.kind == Kind::name && !node.combine && calls_kernel(node.value, context_);
          return is_call ? invocation({{node.target}, false, node.value}) : assign(node, span, context_);
        },
        [&](const ast::Definition& node) {
          const bool is_call = node.target.kind == Kind::name && calls_kernel(node.value, context_);
          return is_call ? invocation({{node.target}, true, node.value}) : definition(node, span);
        },
        [&](const ast::Variable& node) { return declaration(node, span); },
        [&](const ast::Loop& node) { return loop(node, span); },
        [&](const ast::Branch& node) { return branch(node, span); },
        [&](const ast::While& node) { return repetition(node, span); },
        [&](const ast::Break&) -> Block {
          if (!running_) throw Error(span, "'break' is outside any loop", "put it inside a 'for' or a 'while'");
          return {{Store{running_, boolean(false)}, span}};
        },
        [&](const ast::Invocation& node) { return invocation(node); });
  }

  Block invocation(const ast::Invocation& node) {
    for (const Term& target : node.targets) {
      if (node.defines) check_new_name(target.text, target.span);
    }
    return inline_call(node, context_, [&](const ast::Function& callee) { return body_of(callee); });
  }

  Expr new_flag(const SourceSpan& span, Block& before) {
    return context_.declare(Role::writable, "running", {Type::boolean}, {}, span, before).value.expr;
  }

  /// `running` is the flag that a `break` in it clears.
  Block loop_body(const ast::Body& body, const Expr& running) {
    const Expr outer = std::exchange(running_, running);
    Block result = block(body);
    running_ = outer;
    return result;
  }

  Block loop(const ast::Loop& node, const SourceSpan& span) {
    Block result;
    const Expr running = std::ranges::any_of(node.body, breaks) ? new_flag(span, result) : Expr();
    const Expr limit = endless(context_.intervals.indices());
    OpenNest nest(context_);
    nest.add_stated(node.range);
    Block body = loop_body(node.body, running);
    nest.close();
    For& counted = nest.loops()[0];
    counted.level = node.level;
    counted.width = node.width;
    if (running) {
      if (node.level != Level::none) {
        throw Error(span, "a loop with a 'break' runs in order, so it cannot be bound", "remove the '@'");
      }
      counted.end =
          select(less(0, counted.step), minimum(counted.end, limit), maximum(counted.end, unary(Op::negate, limit)));
      result.push_back({Store{running, boolean(true)}, span});
      body = {{If{running, std::move(body)}, span}};
    }
    append(result, nest.around(std::move(body), span));
    return result;
  }

  Block repetition(const ast::While& node, const SourceSpan& span) {
    Block result;
    const Expr running = new_flag(span, result);
    const auto test = [&] {
      Block needed;
      const Expr condition = condition_of(node.condition, context_, needed);
      needed.push_back({Store{running, condition}, span});
      return needed;
    };
    append(result, test());
    Block body = loop_body(node.body, running);
    Block again = test();
    const bool may_break = std::ranges::any_of(node.body, breaks);
    const Effects tested = effects_of(again);
    const Effects changed = effects_of(body);
    if (!may_break &&
        std::ranges::none_of(tested.reads, [&](const std::string& name) { return changed.writes.contains(name); })) {
      throw Error(span, "nothing in this loop changes its condition",
                  "assign to a 'var' that it reads, or add a 'break'");
    }
    append(body, may_break ? Block{{If{running, std::move(again)}, span}} : std::move(again));
    const For steps = loop_over(context_.scope.unique_name("iteration"), 0, endless(context_.intervals.indices()));
    append(result, frontend::nest({steps}, {{If{running, std::move(body)}, span}}, span));
    return result;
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
    const Element element = *element_named(declared.type);
    const std::vector<Expr> shape = shape_of(declared, context_);
    if (node.value && !shape.empty()) {
      throw Error(node.value->span, "an array starts as zeros, and takes no first value",
                  fmt::format("assign to it afterwards: '{}[i] = ...'", declared.name));
    }
    Block result;
    const Value initial = node.value ? convert(element, number_of(*node.value, context_, result), span) : Value();
    for (const Expr& extent : shape) context_.require_extent(extent, declared.name, span);
    const Symbol symbol = context_.declare(Role::writable, declared.name, element, shape, span, result);
    if (node.value) append(result, stores_of(symbol.value, initial, span));
    if (!node.value) context_.zeroed.insert(symbol.buffer.name);
    context_.scope.define(declared.name, symbol);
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
    Value value = let_value(node.value, context_, result);
    if (!is_worth_inlining(value)) value = context_.named(node.target.text, value, span, result);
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
    const Value value = let_value(node.value, context_, body);
    nest.close();
    array.buffer.type = value.expr->type;
    if (value.imaginary) {
      array.complex = true;
      array.buffer.shape.push_back(constant(Type::i64, 2));
      context_.paired.insert(array.buffer.name);
    }
    if (!array.ragged.empty()) context_.zeroed.insert(array.buffer.name);
    context_.scope.define(node.target.text, array);
    append(body, stores_of(array.at(subscripts), value, span));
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
  std::set<std::string> signature_;  ///< Of the kernel whose statements are being spelled out.
  Expr running_;                     ///< The flag of the innermost loop, if that may end early.
  int depth_ = 0;
};

}  // namespace

Kernel elaborate(const ast::Function& function, const ast::Definitions& definitions, std::size_t& nodes) {
  return Elaborator(function, definitions, nodes).run();
}

}  // namespace warploom::frontend
