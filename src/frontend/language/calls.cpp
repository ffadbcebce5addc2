#include "frontend/language/calls.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/language/assignment.h"
#include "frontend/language/complex.h"
#include "frontend/language/expressions.h"
#include "frontend/language/formulas.h"
#include "frontend/language/generics.h"
#include "frontend/language/signature.h"
#include "frontend/language/zeroing.h"
#include "ir/linear.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

using ast::Declaration;
using ast::Term;
using Kind = Term::Kind;
using Role = Symbol::Role;

/// What the caller gives for one parameter, or has ready for one result.
struct Actual {
  const Term* term = nullptr;
  Symbol symbol;
  bool is_in_memory() const { return !symbol.buffer.name.empty(); }
};

std::string spelled(const Expr& expr) { return as_integer(expr) ? std::to_string(expr->integer) : print(expr); }

bool is_array(const Declaration& declaration) { return !declaration.shape.empty() || declaration.inout; }

/// The symbol as the callee sees it: every axis starts at 0.
Symbol seen_from_inside(const Symbol& outer, Role role) {
  std::vector<Expr> shape = outer.buffer.shape;
  shape.resize(outer.axes.size());
  return symbol_in_memory(role, outer.buffer.name, outer.element(), std::move(shape), outer.buffer.space);
}

class Inliner {
 public:
  Inliner(const Term& call, Context& context, const BodyElaborator& body_of, Block& out)
      : call_(call), context_(context), body_of_(body_of), out_(out) {}

  /// With `targets`, the results go to those; otherwise to new temporaries, which are named after `stems`.
  std::vector<Symbol> run(const std::vector<Term>& targets, const std::vector<Term>& stems) {
    context_.refuse_if_faulty(call_.text);
    const ast::Function& written = context_.definitions->kernels.at(call_.text);
    check_counts(written, std::max(targets.size(), stems.size()));
    for (std::size_t at = 0; at < call_.args.size(); ++at)
      arguments_.push_back(argument(written.parameters[at], call_.args[at]));
    for (const Term& target : targets) targets_.push_back(in_memory(target, true));
    refuse_overlap(written);
    context_.begin_call(&written, call_);
    context_.spend(written.names.size(), call_.span);
    callee_ = instantiate(written, instance_of(written), *context_.definitions);

    Scope::Frame caller = context_.scope.enter();
    const Numbers numbers = std::exchange(context_.numbers, Numbers(real_type(callee_)));
    bind_sizes();
    for (std::size_t at = 0; at < arguments_.size(); ++at) bind_parameter(callee_.parameters[at], arguments_[at]);
    std::vector<Symbol> results;
    for (std::size_t at = 0; at < callee_.results.size(); ++at) {
      results.push_back(bind_result(callee_.results[at], targets.empty() ? nullptr : &targets_[at],
                                    stems.empty() ? "" : stems[at].text));
    }
    Block body;
    try {
      body = body_of_(callee_);
    } catch (const Error& error) {
      throw inside_call(error, call_);
    }
    context_.numbers = numbers;
    context_.scope.leave(std::move(caller));
    context_.calls.pop_back();
    deliver(results, std::move(body));
    return results;
  }

 private:
  void check_counts(const ast::Function& callee, std::size_t results) const {
    std::vector<std::string> names;
    for (const Declaration& parameter : callee.parameters) names.push_back(parameter.name);
    expect_arguments(call_, names.size(), fmt::format("{}", fmt::join(names, ", ")));
    const std::size_t count = callee.results.size();
    if (results == count) return;
    throw Error(call_.span,
                fmt::format("'{}' gives {} result{}, not {}", call_.text, count, count == 1 ? "" : "s", results),
                "name each of them on the left: 'let a, b = f(x)'");
  }

  Actual argument(const Declaration& parameter, const Term& term) {
    if (calls_kernel(term, context_)) {
      const Term stem = {.text = term.text};
      Actual result = {&term, Inliner(term, context_, body_of_, out_).run({}, {stem})[0]};
      result.symbol.role = Role::let;
      return result;
    }
    const bool is_named =
        term.kind == Kind::name && (parameter.inout || context_.scope.find_array(term.text) != nullptr);
    if (is_array(parameter) && (is_named || !has_ellipsis(parameter))) return in_memory(term, parameter.inout);
    return {&term, {.value = number_of(term, context_, out_)}};
  }

  Actual in_memory(const Term& term, bool is_written) const {
    const Symbol* symbol = term.kind == Kind::name ? context_.scope.find_array(term.text) : nullptr;
    if (symbol == nullptr && term.kind == Kind::name) symbol = context_.scope.find_scalar(term.text);
    if (symbol == nullptr) {
      const std::string hint = "give the name of a whole array; 'let t[i] = ...' makes one";
      throw Error(term.span,
                  term.kind == Kind::name ? fmt::format("unknown array '{}'", term.text) : "expected an array",
                  suggestion(term.text, context_.scope.names(), hint));
    }
    if (is_written) require_writable(*symbol, term);
    return {&term, *symbol};
  }

  bool is_passed(const Actual& array) const {
    const std::string& name = array.symbol.buffer.name;
    return std::ranges::any_of(
        arguments_, [&](const Actual& other) { return &other != &array && other.symbol.buffer.name == name; });
  }

  void refuse_overlap(const ast::Function& callee) const {
    const auto refuse = [](const Actual& array) {
      throw Error(array.term->span, fmt::format("'{}' is written, and appears twice in this call", array.term->text),
                  "pass a copy of it");
    };
    for (std::size_t at = 0; at < arguments_.size(); ++at) {
      if (callee.parameters[at].inout && is_passed(arguments_[at])) refuse(arguments_[at]);
    }
    std::set<std::string> written;
    for (const Actual& target : targets_) {
      if (!written.insert(target.symbol.buffer.name).second) refuse(target);
    }
  }

  /// Arrays decide first, then the targets, then numbers.
  Instance instance_of(const ast::Function& callee) const {
    Instance instance;
    bool has_axes = !callee.has_ellipsis;
    const auto learn = [&](const Declaration& declared, const Actual& actual) {
      const Value& value = actual.symbol.value;
      const Element element = actual.is_in_memory()
                                  ? actual.symbol.element()
                                  : Element{context_.numbers.alone(real_part(value))->type, bool(value.imaginary)};
      if (std::ranges::count(callee.type_parameters, declared.type) > 0)
        instance.types.try_emplace(declared.type, element_name(element));
      if (has_axes || !has_ellipsis(declared)) return;
      instance.axes = std::max(actual.symbol.axes.size() + 1, declared.shape.size()) - declared.shape.size();
      has_axes = true;
    };
    for (std::size_t at = 0; at < arguments_.size(); ++at) {
      if (arguments_[at].is_in_memory()) learn(callee.parameters[at], arguments_[at]);
    }
    for (std::size_t at = 0; at < targets_.size(); ++at) learn(callee.results[at], targets_[at]);
    for (std::size_t at = 0; at < arguments_.size(); ++at) learn(callee.parameters[at], arguments_[at]);
    for (const std::string& name : callee.type_parameters) {
      if (!instance.types.contains(name)) refuse_unknown(fmt::format("the type '{}'", name));
    }
    if (!has_axes) refuse_unknown("the axes '...'");
    return instance;
  }

  [[noreturn]] void refuse_unknown(const std::string& what) const {
    throw Error(call_.span, fmt::format("no argument decides {} of '{}'", what, call_.text),
                fmt::format("declare the result with 'var', and write 't = {}(...)'", call_.text));
  }

  /// Each size takes its value from the first extent in which it is the only unknown.
  void bind_sizes() {
    std::vector<std::pair<const Term*, Expr>> extents;
    const auto add = [&](const Declaration& declared, const Actual& actual) {
      const std::size_t rank = actual.symbol.axes.size();
      if (rank != declared.shape.size()) {
        throw Error(actual.term->span,
                    fmt::format("'{}' of '{}' has {} axes, but this has {}", declared.name, call_.text,
                                declared.shape.size(), rank),
                    "pass an array of that shape");
      }
      for (std::size_t axis = 0; axis < rank; ++axis)
        extents.emplace_back(&declared.shape[axis], actual.symbol.buffer.shape[axis]);
    };
    for (std::size_t at = 0; at < arguments_.size(); ++at) add(callee_.parameters[at], arguments_[at]);
    for (std::size_t at = 0; at < targets_.size(); ++at) add(callee_.results[at], targets_[at]);
    std::ranges::stable_partition(extents, [](const auto& extent) { return extent.first->kind == Kind::name; });
    std::vector<std::string> unknown = sizes_of(callee_, *context_.definitions);
    for (std::size_t count = 0; count != unknown.size();) {
      count = unknown.size();
      for (const auto& [extent, value] : extents) solve(*extent, value, unknown);
    }
    if (!unknown.empty()) refuse_unknown("the size '" + unknown[0] + "'");
  }

  void solve(const Term& extent, const Expr& value, std::vector<std::string>& unknown) {
    const auto is_used = [&](const std::string& name) { return uses_name(extent, name); };
    if (std::ranges::count_if(unknown, is_used) != 1) return;
    const auto size = std::ranges::find_if(unknown, is_used);
    const Expr sought = variable("the size");
    const std::size_t mark = context_.scope.open();
    context_.scope.define(*size, {Role::size, {sought}});
    const Linear form = linear_form(integer_of(extent, "an extent", context_, out_));
    context_.scope.close(mark);
    const std::int64_t slope = coefficient_of(form, sought->name);
    const Expr rest = to_expr(linear_form(substitute(to_expr(form, Type::i64), {{sought->name, Expr(0)}})), Type::i64);
    const auto holds_size = [&](const Linear::Term& term) { return mentions(term.factor, sought->name); };
    if (slope == 0 || std::ranges::count_if(form.terms, holds_size) != 1) return;
    const Expr found =
        extent.kind == Kind::name ? value : binary(Op::floor_div, to_expr(linear_form(value - rest), Type::i64), slope);
    context_.scope.define(*size, {Role::size, {context_.again(found, call_.span)}});
    if (extent.kind != Kind::name)
      context_.require(less_equal(0, found), fmt::format("the size '{}' of '{}' is negative", *size, call_.text),
                       call_.span);
    unknown.erase(size);
  }

  void check_shape(const Declaration& declared, const Actual& actual) {
    const std::vector<Expr> shape = shape_of(declared, context_);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Expr& given = actual.symbol.buffer.shape[axis];
      const std::string message = fmt::format("axis {} of '{}' in '{}' must have the length {}, but has {}", axis,
                                              declared.name, call_.text, spelled(shape[axis]), spelled(given));
      const auto difference = constant_difference(shape[axis], given);
      if (!difference) context_.require(equal(shape[axis], given), message, actual.term->span);
      if (difference.value_or(0) != 0) throw Error(actual.term->span, message, "correct the shapes");
    }
  }

  void bind_parameter(const Declaration& declared, const Actual& actual) {
    const Element element = *element_named(declared.type);
    if (!is_array(declared)) {
      Value value = convert(element, actual.symbol.value, actual.term->span);
      if (!is_worth_inlining(value)) value = context_.named(declared.name, value, call_.span, out_);
      context_.scope.define(declared.name, {Role::input, value});
      return;
    }
    if (actual.symbol.element() != element) {
      throw Error(actual.term->span,
                  fmt::format("'{}' of '{}' holds {}, but this holds {}", declared.name, call_.text, declared.type,
                              element_name(actual.symbol.element())),
                  fmt::format("convert it first, as in 'let t[i] = {}(x[i])'", declared.type));
    }
    check_shape(declared, actual);
    context_.scope.define(declared.name,
                          seen_from_inside(actual.symbol, declared.inout ? Role::writable : Role::input));
  }

  /// A target is written in place, unless it has another type or the call reads it.
  Symbol bind_result(const Declaration& declared, const Actual* target, const std::string& stem) {
    const Element element = *element_named(declared.type);
    if (target != nullptr) check_shape(declared, *target);
    Symbol result;
    if (target != nullptr && target->symbol.element() == element && !is_passed(*target)) {
      result = seen_from_inside(target->symbol, Role::writable);
    } else {
      const std::vector<Expr> shape = shape_of(declared, context_);
      for (const Expr& extent : shape) context_.require_extent(extent, declared.name, call_.span);
      result = context_.declare(Role::writable, stem.empty() ? declared.name : stem, element, shape, call_.span, out_);
      context_.zeroed.insert(result.buffer.name);
    }
    context_.scope.define(declared.name, result);
    return result;
  }

  void deliver(const std::vector<Symbol>& results, Block body) {
    Block copies;
    for (std::size_t at = 0; at < targets_.size(); ++at) {
      const Symbol& target = targets_[at].symbol;
      const SourceSpan& span = targets_[at].term->span;
      if (results[at].buffer.name != target.buffer.name) {
        append(copies, context_.fill(target, span, [&](const auto& place) {
          return convert(target.element(), results[at].at(place), span);
        }));
      } else if (!overwrites_all(body, target.buffer, target.complex)) {
        append(out_,
               context_.fill(target, span, [&](const auto&) { return convert(target.element(), {Expr(0)}, span); }));
      }
    }
    append(out_, std::move(body));
    append(out_, std::move(copies));
  }

  const Term& call_;
  Context& context_;
  const BodyElaborator& body_of_;
  Block& out_;
  ast::Function callee_;
  std::vector<Actual> arguments_;
  std::vector<Actual> targets_;
};

}  // namespace

bool calls_kernel(const Term& term, const Context& context) {
  if (term.kind != Kind::call || !context.definitions->kernels.contains(term.text)) return false;
  return !is_built_in(term.text) || std::ranges::any_of(term.args, [&](const Term& argument) {
    return whole_array(argument, context) != nullptr || calls_kernel(argument, context);
  });
}

Block inline_call(const ast::Invocation& invocation, Context& context, const BodyElaborator& body_of) {
  const Term& call = invocation.call;
  if (!context.definitions->kernels.contains(call.text)) {
    std::vector<std::string> names;
    for (const auto& [name, kernel] : context.definitions->kernels) names.push_back(name);
    throw Error(call.span, fmt::format("there is no kernel '{}'", call.text),
                suggestion(call.text, names, "only a call of a kernel is a statement, or gives several values"));
  }
  Block result;
  Inliner inliner(call, context, body_of, result);
  if (!invocation.defines) {
    inliner.run(invocation.targets, {});
    return result;
  }
  std::vector<Symbol> results = inliner.run({}, invocation.targets);
  for (std::size_t at = 0; at < results.size(); ++at) {
    results[at].role = Role::let;
    context.scope.define(invocation.targets[at].text, results[at]);
  }
  return result;
}

}  // namespace warploom::frontend
