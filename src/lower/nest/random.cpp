#include <algorithm>

#include "common/loops.h"
#include "ir/linear.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

constexpr std::int64_t words_in_a_block = 4;

constexpr std::int64_t fraction_steps = 1 << 24;

/// The random word that `uniform` has made this fraction of; absent if it is something else.
Expr word_of_fraction(const Expr& value) {
  Expr words;
  visit(value, [&](const Expr& node) { words = !words && node->op == Op::philox ? node : words; });
  if (!words) return {};
  const Expr steps = binary(Op::bit_and, cast(Type::i32, binary(Op::shift_right, words, 8)), fraction_steps - 1);
  const Expr fraction = cast(Type::f32, steps) * real_constant(Type::f32, 1.0 / fraction_steps);
  return simplify(value) == simplify(fraction) ? cast(Type::i32, words) : Expr();
}

/// Compares the word itself with a threshold that is the same for every element, which takes one instruction for four.
/// `lets` receives the threshold.
Expr compared_as_word(const Expr& node, Names& names, Block& lets) {
  if ((node->op != Op::less && node->op != Op::less_equal) || node->args[0]->type != Type::f32) return node;
  const auto varies = [](const Expr& part) {
    return part->op == Op::philox || part->op == Op::call || (part->op == Op::load && !part->args.empty());
  };
  const bool is_above = !contains(node->args[0], varies);
  const Expr& bound = node->args[is_above ? 0 : 1];
  const Expr word = contains(bound, varies) ? Expr() : word_of_fraction(node->args[is_above ? 1 : 0]);
  if (!word) return node;
  // The fewest steps that are above the bound, or not below it. With NaN, neither comparison holds.
  const Expr scaled = bound * real_constant(Type::f32, fraction_steps);
  const bool passes_equal = (node->op == Op::less) == is_above;
  const auto named = [&](const std::string& stem, const Expr& value) {
    const Expr name = variable(names.fresh(stem), value->type);
    lets.push_back(let(name, value));
    return name;
  };
  const Expr whole = named("steps", cast(Type::i32, unary(passes_equal ? Op::floor : Op::ceil, scaled)));
  const Expr clamped = minimum(maximum(minimum(whole, fraction_steps) + (passes_equal ? 1 : 0), 0), fraction_steps);
  // No choice here is a branch, since the compiler would copy the random rounds into each arm.
  const Expr is_number = cast(Type::i32, equal(bound, bound));
  const Expr least =
      named("threshold", is_above ? maximum(clamped, (1 - is_number) * fraction_steps) : clamped * is_number);
  const auto as_unsigned = [](const Expr& bits) { return binary(Op::bit_and, cast(Type::i64, bits), 0xFFFFFFFF); };
  const Expr last_below = binary(Op::bit_or, binary(Op::shift_left, least - 1, 8), 255);
  const Expr is_past = less(as_unsigned(last_below), as_unsigned(word));
  const Expr reaches = binary(Op::bit_or, cast(Type::i32, is_past), cast(Type::i32, equal(least, 0)));
  return binary(is_above ? Op::not_equal : Op::equal, reaches, 0);
}

/// What is known at a point of the program.
struct RoundSharer {
  Names& names;
  Ranges ranges;
  Expr index;         ///< Of the innermost loop, if that is unrolled and counts from 0.
  Substitution lets;  ///< The integers that depend on that index and not on memory.

  Expr share(const Expr& node) const {
    if (node->op != Op::philox) return node;
    Linear base = linear_form(substitute(node->args[1], lets));
    if (coefficient_of(base, index->name) != 1) return node;
    std::erase_if(base.terms, [&](const Linear::Term& term) { return term.factor == index; });
    const Expr first = to_expr(base, Type::i64);
    const Expr seed = substitute(node->args[0], lets);
    if (mentions(first, index->name) || mentions(seed, index->name)) return node;
    const bool aligned = range_of(first, ranges).multiple % words_in_a_block == 0;
    return call("philox_near", Type::i64, {seed, first, cast(Type::i32, index)}, {aligned ? 1 : 0});
  }

  void walk(Block& block) {
    Block result;
    for (Stmt& stmt : block) {
      for (Expr* expr : index ? expressions_of(stmt) : std::vector<Expr*>()) {
        *expr = rewrite(*expr, [&](const Expr& node) { return compared_as_word(node, names, result); });
        *expr = rewrite(*expr, [&](const Expr& node) { return share(node); });
      }
      if (const auto* check = as<Check>(stmt)) assume(check->condition, ranges);
      if (const auto* value = as<Let>(stmt); value != nullptr && is_integer(value->value->type)) {
        ranges[value->name] = range_of(value->value, ranges);
        const Expr expanded = substitute(value->value, lets);
        if (index && mentions(expanded, index->name) && !reads_memory(expanded)) lets[value->name] = expanded;
      }
      for (Block* inner : blocks_of(stmt)) inside(stmt).walk(*inner);
      result.push_back(std::move(stmt));
    }
    block = std::move(result);
  }

  RoundSharer inside(const Stmt& stmt) const {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) return *this;
    const bool counts = loop->unrolled && spans(*loop, loop->end) && as_integer(loop->end) > 1;
    RoundSharer result = {names, ranges, counts ? loop->index : Expr(), {}};
    result.ranges[loop->index->name] = range_of(*loop, ranges);
    return result;
  }
};

}  // namespace

Kernel share_random_rounds(Kernel kernel) {
  if (!any_node(kernel.body, [](const Expr& node) { return node->op == Op::philox; })) return kernel;
  Names names(kernel);
  RoundSharer{names}.walk(kernel.body);
  return kernel;
}

}  // namespace warploom
