#include "frontend/language/expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/language/open_nest.h"
#include "frontend/language/random.h"
#include "frontend/language/sorting.h"
#include "frontend/operators.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;

std::optional<Op> function_named(const std::string& name) {
  const auto op = op_named(name);
  return op && (*op >= Op::abs || op == Op::pow || op == Op::min || op == Op::max) ? op : std::nullopt;
}

std::optional<Op> reduction_named(const std::string& name) {
  if (name == "sum") return Op::add;
  if (name == "prod") return Op::mul;
  if (name == "max" || name == "argmax") return Op::max;
  if (name == "min" || name == "argmin") return Op::min;
  return std::nullopt;
}

[[noreturn]] void refuse_function(const Term& call) {
  if (call.text == "argsort") refuse_argsort(call);
  if (reduction_named(call.text)) {
    throw Error(call.span, fmt::format("'{}' needs the indices to run over", call.text),
                fmt::format("write '{}(x[k] for k)'", call.text));
  }
  std::vector<std::string> known = {"pow", "min", "max", "pad", "uniform", "normal"};
  for (auto op = static_cast<int>(Op::abs); op <= static_cast<int>(Op::gelu_tanh); ++op) {
    known.emplace_back(name_of(static_cast<Op>(op)));
  }
  throw Error(call.span, fmt::format("unknown function '{}'", call.text),
              suggestion(call.text, known,
                         fmt::format("arrays take square brackets; the functions are {}", fmt::join(known, " "))));
}

void expect_arguments(const Term& call, std::size_t count, const std::string& example) {
  if (call.args.size() == count) return;
  throw Error(
      call.span,
      fmt::format("'{}' takes {} argument{}, not {}", call.text, count, count == 1 ? "" : "s", call.args.size()),
      fmt::format("write '{}({})'", call.text, example));
}

bool shares_variable(const Expr& a, const Expr& b, const Intervals& intervals) {
  return contains(a, [&](const Expr& node) {
    return node->op == Op::variable && !intervals.is_uniform(node) && mentions(b, node->name);
  });
}

class TermElaborator {
 public:
  TermElaborator(Context& context, Block& before) : context_(context), before_(before) {}

  Value value(const Term& term) {
    context_.spend(1, term.span);
    switch (term.kind) {
      case Kind::integer: return {term.integer};
      case Kind::real: return {real_constant(Type::f64, term.real), true};
      case Kind::boolean: return {boolean(term.integer != 0)};
      case Kind::name:
      case Kind::range: return {scalar(term)};
      case Kind::element: return {element(term, nullptr)};
      case Kind::call: return function(term);
      case Kind::unary: return prefix(term);
      case Kind::binary: return {infix(term)};
      case Kind::comparison: return {comparison(term)};
      case Kind::conditional: return {conditional(term)};
      case Kind::reduction: return {reduction(term)};
    }
    internal_error("unknown kind of term");
  }

  /// With `inside`, the caller guards the access, and gets the condition for it.
  Expr element(const Term& term, Expr* inside) {
    const Symbol array = context_.array_of(term);
    if (array.value) return array.value;
    std::vector<Expr> subscripts;
    for (std::size_t axis = 0; axis < term.args.size(); ++axis) {
      const Expr origin = context_.again(array.axes[axis].begin, term.span);
      const Expr subscript = integer_of(term.args[axis], "a subscript", context_, before_) - origin;
      const Expr valid = context_.intervals.inside(subscript, array.buffer.shape[axis]);
      if (inside != nullptr) {
        *inside = both(*inside, context_.again(valid, term.span));
      } else if (as_integer(valid) != 1) {
        context_.doubts.push_back({subscript, context_.intervals.is_rectangular(subscript)});
      }
      subscripts.push_back(subscript);
    }
    return load(array.buffer.name, array.buffer.type, std::move(subscripts));
  }

 private:
  Expr scalar(const Term& term) {
    if (const Symbol* symbol = context_.scope.find_scalar(term.text)) return context_.again(symbol->value, term.span);
    if (context_.scope.find_array(term.text) != nullptr) {
      throw Error(term.span, fmt::format("'{}' is an array, and needs subscripts", term.text),
                  fmt::format("name an element, as in '{}[i]'", term.text));
    }
    const std::string hint =
        fmt::format("an index is bound on the left, by a loop, or by a reduction: 'sum(... for {})'", term.text);
    throw Error(term.span, fmt::format("unknown name '{}'", term.text),
                term.text.size() == 1 ? hint : suggestion(term.text, context_.scope.names(), hint));
  }

  Value prefix(const Term& term) {
    if (term.text == "not") return {unary(Op::logical_not, condition_of(term.args[0], context_, before_))};
    const Value operand = value(term.args[0]);
    return term.text == "+" ? operand : context_.numbers.apply(Op::negate, operand);
  }

  Expr infix(const Term& term) {
    if (term.text == "and" || term.text == "or") {
      const Expr left = condition_of(term.args[0], context_, before_);
      const Value right = value_if(term.text == "and" ? left : unary(Op::logical_not, left), term.args[1]);
      return binary(term.text == "and" ? Op::logical_and : Op::logical_or, left, convert(Type::boolean, right));
    }
    const Value left = value(term.args[0]);
    return context_.numbers.apply(operator_named(term.text), left, value(term.args[1]), term.span);
  }

  Expr comparison(const Term& term) {
    Expr result = boolean(true);
    Value left = value(term.args[0]);
    for (const Term& link : std::span(term.args).subspan(1)) {
      const Value right = value_if(result, link.args[0]);
      const bool swapped = swaps_operands(link.text);
      result = both(result, context_.numbers.apply(operator_named(link.text), swapped ? right : left,
                                                   swapped ? left : right, link.span));
      if (&link != &term.args.back()) context_.again(right.expr, link.span);
      left = right;
    }
    return result;
  }

  Expr conditional(const Term& term) {
    const Expr condition = condition_of(term.args[0], context_, before_);
    const Value then = value_if(condition, term.args[1]);
    return context_.numbers.choose(condition, then, value_if(unary(Op::logical_not, condition), term.args[2]));
  }

  /// A value that is needed only where `condition` holds. Its reductions run under that condition if it could be
  /// what keeps them in bounds. Otherwise they run regardless, which keeps a masked product a plain product.
  Value value_if(const Expr& condition, const Term& term) {
    const std::size_t known_doubts = context_.doubts.size();
    Block needed;
    Value result = value_of(term, context_, needed);
    if (needed.empty()) return result;
    const auto is_unrelated = [&](const Doubt& doubt) {
      const auto is_doubt = [&](const Expr& node) { return node == doubt.subscript; };
      bool is_needed = false;
      visit_expressions(needed, [&](const Expr& node) { is_needed = is_needed || is_doubt(node); });
      if (!is_needed && contains(result.expr, is_doubt)) return true;
      return doubt.rectangular && context_.intervals.is_rectangular(condition) &&
             !shares_variable(doubt.subscript, condition, context_.intervals);
    };
    const bool harmless = std::ranges::all_of(std::span(context_.doubts).subspan(known_doubts), is_unrelated);
    for (Stmt& stmt : needed) {
      if (harmless || blocks_of(stmt).empty()) {
        before_.push_back(std::move(stmt));
      } else if (auto* guarded = as<If>(stmt)) {
        guarded->condition = both(context_.again(condition, term.span), guarded->condition);
        before_.push_back(std::move(stmt));
      } else {
        before_.push_back({If{context_.again(condition, term.span), {std::move(stmt)}}, term.span});
      }
    }
    return result;
  }

  Value function(const Term& call) {
    if (call.text == "pad") return {padded(call)};
    if (call.text == "uniform" || call.text == "normal") return {random_number(call)};
    if (const auto type = type_named(call.text); type >= Type::boolean) {
      expect_arguments(call, 1, "x");
      return {convert(*type, value(call.args[0]))};
    }
    const auto op = function_named(call.text);
    if (!op) refuse_function(call);
    if (is_unary(*op)) {
      expect_arguments(call, 1, "x");
      return context_.numbers.apply(*op, value(call.args[0]));
    }
    if (op == Op::pow) expect_arguments(call, 2, "x, y");
    if (call.args.size() < 2) expect_arguments(call, 2, fmt::format("a, b)' or '{}(x[k] for k", call.text));
    return fold(*op, call.args);
  }

  /// Pairs the operands off as a tree, which stays shallow however many there are.
  Value fold(Op op, std::span<const Term> operands) {
    if (operands.size() == 1) return value(operands[0]);
    const std::size_t half = (operands.size() + 1) / 2;
    const Value left = fold(op, operands.first(half));
    return {context_.numbers.apply(op, left, fold(op, operands.subspan(half)), operands[0].span)};
  }

  Expr random_number(const Term& call) {
    expect_arguments(call, 2, "seed, counter");
    const Expr seed = integer_of(call.args[0], "a seed", context_, before_);
    const Expr counter = integer_of(call.args[1], "a counter", context_, before_);
    return context_.again(call.text == "uniform" ? uniform_number(seed, counter) : normal_number(seed, counter),
                          call.span);
  }

  Expr padded(const Term& call) {
    expect_arguments(call, 2, "x[i], 0");
    if (call.args[0].kind != Kind::element) {
      throw Error(call.args[0].span, "'pad' takes an element of an array", "write 'pad(x[i - 1], 0)'");
    }
    Expr inside = boolean(true);
    const Expr access = element(call.args[0], &inside);
    return context_.numbers.choose(inside, {access}, value_if(unary(Op::logical_not, inside), call.args[1]));
  }

  Expr reduction(const Term& term) {
    if (term.text == "argsort") refuse_argsort(term);
    const auto op = reduction_named(term.text);
    if (!op) {
      throw Error(term.span, fmt::format("unknown reduction '{}'", term.text),
                  "the reductions are sum, prod, max, min, argmax and argmin");
    }
    Expr extreme = reduce(term, *op, [](const Expr& operand, const std::vector<For>&) { return operand; });
    if (!term.text.starts_with("arg")) return extreme;
    const Expr nowhere = identity_of(Op::min, Type::i64);
    const Expr first = reduce(term, Op::min, [&](const Expr& operand, const std::vector<For>& loops) {
      Expr wins = op == Op::max ? less_equal(extreme, operand) : less_equal(operand, extreme);
      if (is_float(operand->type)) {
        context_.spend(2 * size_of(operand), term.span);
        wins = binary(Op::logical_or, wins, binary(Op::not_equal, operand, operand));
      }
      return select(wins, context_.again(position(term, loops), term.span), nowhere);
    });
    return select(equal(first, nowhere), constant(Type::i64, -1), first);
  }

  /// What `argmax` reports: its index, or for several the place in their row-major order.
  static Expr position(const Term& term, const std::vector<For>& loops) {
    Expr result;
    for (const For& loop : loops) {
      const auto depends = [&](const For& other) {
        return mentions(loop.begin, other.index->name) || mentions(loop.end, other.index->name);
      };
      if (as_integer(loop.step) != 1 || std::ranges::any_of(loops, depends)) {
        throw Error(term.span, fmt::format("the ranges of '{}' cannot have a step or depend on each other", term.text),
                    "leave elements out with a condition: 'x[k] if k % 2 == 0 else -inf'");
      }
      const Expr offset = loop.index - loop.begin;
      result = result ? result * (loop.end - loop.begin) + offset : offset;
    }
    return loops.size() == 1 ? loops[0].index : result;
  }

  /// Combines what `contribution` makes of the reduction's operand, and returns the accumulator.
  Expr reduce(const Term& term, Op op, const std::function<Expr(const Expr&, const std::vector<For>&)>& contribution) {
    std::vector<const Term*> users = {term.args.data()};
    const auto ranges = std::span(term.args).subspan(1);
    for (const Term& range : ranges) users.push_back(&range);
    OpenNest loops(context_);
    std::set<std::string> seen;
    for (const Term& range : ranges) {
      if (!seen.insert(range.text).second) {
        throw Error(range.span, fmt::format("'{}' is listed twice", range.text), "list each index once");
      }
      users.erase(users.begin() + 1);
      loops.add_inferred(range, users);
    }
    Block body;
    const Expr operand = context_.numbers.alone(value_of(term.args[0], context_, body));
    const Expr part = contribution(cast(carried(operand->type), operand), loops.loops());
    loops.close();
    const Expr accumulator = load(context_.scope.unique_name("acc"), part->type);
    body.push_back({Store{accumulator, part, op}, term.span});
    before_.push_back({Decl{{accumulator->name, part->type, {}, Space::registers}}, term.span});
    before_.push_back({Store{accumulator, identity_of(op, part->type)}, term.span});
    append(before_, loops.around(std::move(body), term.span));
    return accumulator;
  }

  Context& context_;
  Block& before_;
};

}  // namespace

Value value_of(const Term& term, Context& context, Block& before) {
  return TermElaborator(context, before).value(term);
}

Expr condition_of(const Term& term, Context& context, Block& before) {
  return convert(Type::boolean, value_of(term, context, before));
}

Expr integer_of(const Term& term, const std::string& what, Context& context, Block& before) {
  const Expr value = value_of(term, context, before).expr;
  if (!is_integer(value->type)) {
    throw Error(term.span,
                fmt::format("{} must be an integer, not a {}", what, is_float(value->type) ? "float" : "bool"),
                "divide with '//', or cast with 'i64(...)'");
  }
  return cast(Type::i64, value);
}

Expr element_of(const Term& element, Context& context, Block& before) {
  return TermElaborator(context, before).element(element, nullptr);
}

}  // namespace warploom::frontend
