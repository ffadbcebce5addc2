#include "frontend/language/reductions.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/language/complex.h"
#include "frontend/language/expressions.h"
#include "frontend/language/open_nest.h"
#include "frontend/language/sorting.h"
#include "frontend/language/unsigned.h"
#include "ir/traverse.h"

namespace warploom::frontend {
namespace {

using ast::Term;

/// What `argmax` reports: its index, or for several the place in their row-major order.
Expr position(const Term& term, const std::vector<For>& loops) {
  if (loops.empty()) return constant(Type::i64, 0);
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

/// One pass over a reduction's indices.
class Reducer {
 public:
  Reducer(const Term& term, Context& context, Block& before)
      : term_(term), context_(context), before_(before), nest_(context) {
    std::vector<const Term*> users = {term.args.data()};
    const auto ranges = std::span(term.args).subspan(1);
    for (const Term& range : ranges) users.push_back(&range);
    std::set<std::string> seen;
    for (const Term& range : ranges) {
      if (!seen.insert(range.text).second) {
        throw Error(range.span, fmt::format("'{}' is listed twice", range.text), "list each index once");
      }
      users.erase(users.begin() + 1);
      nest_.add_inferred(range, users);
    }
    operand_ = number_of(term.args[0], context, body_);
    nest_.close();
  }

  const std::vector<For>& loops() { return nest_.loops(); }
  bool is_complex() const { return bool(operand_.imaginary); }
  bool is_u64() const { return operand_.expr->type == Type::u64; }

  /// The real operand in the type that `op` combines.
  Expr operand_for(Op op) const {
    const Expr value = context_.numbers.alone(operand_);
    return is_u64() && (op == Op::min || op == Op::max) ? in_signed_order(value) : cast(carried(value->type), value);
  }

  /// Returns the accumulator.
  Expr accumulate(Op op, const Expr& part) {
    Expr accumulator = declare(identity_of(op, part->type));
    body_.push_back({Store{accumulator, part, op}, term_.span});
    return accumulator;
  }

  /// A sum of complex products is four sums of real products, each of which matrix units can take.
  Value complex_sum() {
    const auto total = [&](const Expr& part) {
      const bool is_pair =
          (part->op == Op::add || part->op == Op::sub) && part->args[0]->op == Op::mul && part->args[1]->op == Op::mul;
      if (!is_pair) return accumulate(Op::add, part);
      const Expr first = accumulate(Op::add, part->args[0]);
      return binary(part->op, first, accumulate(Op::add, part->args[1]));
    };
    const Expr real = total(context_.numbers.alone(real_part(operand_)));
    return {real, false, total(context_.numbers.alone(imaginary_part(operand_)))};
  }

  /// A complex sum of a few terms, as a gate on a quantum state has, written out. As four products it would be tiled,
  /// and its parts repacked, for almost no reuse.
  std::optional<Value> short_complex_sum() {
    constexpr std::int64_t most_terms = 8;
    if (!body_.empty() || nest_.has_preambles()) return std::nullopt;
    std::vector<Substitution> points = {{}};
    for (const For& loop : loops()) {
      const auto end = as_integer(loop.end);
      if (as_integer(loop.begin) != 0 || as_integer(loop.step) != 1 || !end || *end < 1 ||
          *end > most_terms / std::ssize(points))
        return std::nullopt;
      for (const Substitution& point : std::exchange(points, {})) {
        for (std::int64_t index = 0; index < *end; ++index) points.emplace_back(point)[loop.index->name] = index;
      }
    }
    const auto total = [&](const Value& part) {
      Expr sum;
      for (const Substitution& point : points) {
        const Expr term = context_.again(substitute(context_.numbers.alone(part), point), term_.span);
        sum = sum ? sum + term : term;
      }
      return sum;
    };
    return Value{total(real_part(operand_)), false, total(imaginary_part(operand_))};
  }

  Value complex_product() {
    const Type type = context_.numbers.alone(real_part(operand_))->type;
    Value product = {declare(constant(type, 1))};
    product.imaginary = declare(constant(type, 0));
    const Value next = complex_operation(Op::mul, product, operand_, term_.span, context_, body_);
    append(body_, stores_of(product, context_.named("next", next, term_.span, body_), term_.span));
    return product;
  }

  void finish() { append(before_, nest_.around(std::move(body_), term_.span)); }

 private:
  Expr declare(const Expr& first) {
    Expr accumulator = load(context_.scope.unique_name("acc"), first->type);
    before_.push_back({Decl{{accumulator->name, first->type, {}, Space::registers}}, term_.span});
    before_.push_back({Store{accumulator, first}, term_.span});
    return accumulator;
  }

  const Term& term_;
  Context& context_;
  Block& before_;
  OpenNest nest_;
  Block body_;
  Value operand_;
};

/// The first place whose operand is `extreme`, or is NaN.
Expr place_of(const Expr& extreme, Op op, const Term& term, Context& context, Block& before) {
  Reducer search(term, context, before);
  const Expr operand = search.operand_for(op);
  Expr wins = op == Op::max ? less_equal(extreme, operand) : less_equal(operand, extreme);
  if (is_float(operand->type)) {
    context.spend(2 * size_of(operand), term.span);
    wins = binary(Op::logical_or, wins, binary(Op::not_equal, operand, operand));
  }
  const Expr nowhere = identity_of(Op::min, Type::i64);
  const Expr first =
      search.accumulate(Op::min, select(wins, context.again(position(term, search.loops()), term.span), nowhere));
  search.finish();
  return select(equal(first, nowhere), constant(Type::i64, -1), first);
}

}  // namespace

std::optional<Op> reduction_named(const std::string& name) {
  if (name == "sum") return Op::add;
  if (name == "prod") return Op::mul;
  if (name == "max" || name == "argmax") return Op::max;
  if (name == "min" || name == "argmin") return Op::min;
  return std::nullopt;
}

Value reduction_of(const Term& term, Context& context, Block& before) {
  if (term.text == "argsort") refuse_argsort(term);
  const auto op = reduction_named(term.text);
  if (!op) {
    throw Error(term.span, fmt::format("unknown reduction '{}'", term.text),
                "the reductions are sum, prod, max, min, argmax and argmin");
  }
  const bool orders = op == Op::min || op == Op::max;
  Reducer reducer(term, context, before);
  if (reducer.is_complex()) {
    if (orders) throw Error(term.span, "complex numbers have no order", "use 'real(z)', 'imag(z)' or 'abs(z)'");
    if (auto written_out = op == Op::add ? reducer.short_complex_sum() : std::nullopt) return *written_out;
    Value total = op == Op::add ? reducer.complex_sum() : reducer.complex_product();
    reducer.finish();
    return total;
  }
  const Expr total = reducer.accumulate(*op, reducer.operand_for(*op));
  reducer.finish();
  if (term.text.starts_with("arg")) return {place_of(total, *op, term, context, before)};
  if (!reducer.is_u64()) return {total};
  return {orders ? from_signed_order(Type::u64, total) : cast(Type::u64, total)};
}

}  // namespace warploom::frontend
