#include "schedule/sums.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

#include "common/facts.h"
#include "common/loops.h"
#include "ir/exits.h"

namespace warploom {
namespace {

constexpr double unknown_count = 1e18;
/// The SIMD lanes of a CPU keep a sum each. Adding those up is slow, so their blocks are longer still.
constexpr std::int64_t simd_block_factor = 32;
/// By `cost_of`: a load, or a little arithmetic on a few. The sums that means are made of have such terms.
constexpr int cheap_term_cost = 5;
constexpr double simd_lanes = 16;
constexpr double fewest_terms_to_widen = 5;

const Store* as_float_sum(const Stmt& stmt) {
  const auto* store = as<Store>(stmt);
  return store != nullptr && store->combine == Op::add && is_float(store->target->type) ? store : nullptr;
}

bool is_cheap(const Expr& term) { return term->op != Op::fma && cost_of(term) <= cheap_term_cost; }

Block mark_products(Stmt stmt) {
  auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->kind != LoopKind::reduction) return {std::move(stmt)};
  const std::set<std::string> own = definitions_in(stmt);
  // Any of these may make the target differ from one iteration to the next.
  std::set<std::string> moving = own;
  visit(loop->body, [&](const Stmt& inner) {
    if (const auto* other = as<For>(inner)) moving.erase(other->index->name);
  });
  loop->body = rewrite(loop->body, [&](Stmt inner) -> Block {
    if (as_float_sum(inner) == nullptr) return {std::move(inner)};
    Store& store = *as<Store>(inner);
    const bool negated = store.value->op == Op::negate;
    const Expr product = negated ? store.value->args[0] : store.value;
    const auto varies = [&](const Expr& factor) { return mentions_any(factor, own); };
    if (product->op == Op::mul && std::ranges::all_of(product->args, varies) && !mentions_any(store.target, moving)) {
      const Expr first = negated ? unary(Op::negate, product->args[0]) : product->args[0];
      store.value = fused_multiply_add(first, product->args[1], real_constant(product->type, -0.0));
    }
    return {std::move(inner)};
  });
  return {std::move(stmt)};
}

/// A buffer from outside a loop, which the loop does nothing with but add to.
struct Sum {
  Buffer buffer;
  std::vector<Store> updates;

  bool all_terms(const std::function<bool(const Expr&)>& test) const {
    return std::ranges::all_of(updates, test, &Store::value);
  }
  bool moves_with(const For& loop) const {
    return std::ranges::any_of(updates, [&](const Store& store) { return mentions(store.target, loop.index->name); });
  }
};

Block redirected(const Block& block, const Sum& sum, const std::string& name) {
  return map_accesses(block, sum.buffer.name,
                      [&](const Expr& element) { return load(name, element->type, element->args); });
}

Expr balanced_sum(std::span<const Expr> terms) {
  if (terms.size() == 1) return terms[0];
  const std::size_t half = std::bit_ceil(terms.size()) / 2;
  return balanced_sum(terms.first(half)) + balanced_sum(terms.subspan(half));
}

class SumRewriter {
 public:
  /// Gives what stands for a loop and its sums, and goes on into its body.
  using Rule = Block (SumRewriter::*)(For, std::vector<Sum>);

  SumRewriter(const SumContext& context, Rule rule) : context_(context), rule_(rule) {}

  Block run(const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      if (const auto* decl = as<Decl>(stmt)) declared_[decl->buffer.name] = decl->buffer;
      if (const auto* loop = as<For>(stmt)) {
        Block replacement = (this->*rule_)(*loop, sums_of(stmt));
        for (Stmt& each : replacement) each.span = stmt.span;
        append(result, std::move(replacement));
        continue;
      }
      for (Block* inner : blocks_of(stmt)) *inner = run(*inner);
      result.push_back(std::move(stmt));
    }
    return result;
  }

  Block in_f64(For loop, std::vector<Sum> sums) {
    std::erase_if(sums, [&](const Sum& sum) {
      return sum.buffer.type != Type::f32 || !sum.all_terms(is_cheap) ||
             trips_of(loop) * terms_in(loop.body, sum, unknown_count * unknown_count) < fewest_terms_to_widen;
    });
    Block result;
    Block after;
    for (const Sum& sum : sums) {
      const Expr total = load(context_.names.fresh(sum.buffer.name + "_wide"), Type::f64);
      append(result, {declare(total->name, Type::f64), assign(total, 0)});
      loop.body = rewrite(loop.body, [&](Stmt stmt) -> Block {
        auto* store = as<Store>(stmt);
        if (store != nullptr && store->target->name == sum.buffer.name)
          *store = {total, cast(Type::f64, store->value), Op::add};
        return {std::move(stmt)};
      });
      after.push_back(assign(sum.updates[0].target, total, Op::add));
    }
    result.push_back(entered(std::move(loop)));
    append(result, std::move(after));
    return result;
  }

  Block in_blocks(For loop, std::vector<Sum> sums) {
    const bool is_bound = context_.on_gpu && loop.level != Level::none;
    const auto is_widened = [](const Expr& term) { return term->type == Type::f64 && unwidened(term) != term; };
    std::erase_if(sums, [&](const Sum& sum) {
      return loop.unrolled || (is_bound && !context_.by_bindings) || sum.moves_with(loop) ||
             sum.all_terms(is_widened) || serial_trips(loop) * terms_in(loop.body, sum) <= terms_in_a_block;
    });
    if (sums.empty()) return {entered(std::move(loop))};

    Block result;
    Block flush;
    std::set<std::string> parts;
    double each = 1;
    for (const Sum& sum : sums) {
      each = std::max(each, terms_in(loop.body, sum));
      const Buffer part = {context_.names.fresh(sum.buffer.name + "_block"), sum.buffer.type, sum.buffer.shape,
                           Space::registers};
      parts.insert(part.name);
      declared_[part.name] = part;
      result.push_back({Decl{part}});
      append(result, for_each_element(part, context_.names, [](const Expr& own) { return Block{assign(own, 0)}; }));
      append(flush, for_each_element(part, context_.names, [&](const Expr& own) { return hand_over(own, sum); }));
      loop.body = redirected(loop.body, sum, part.name);
    }
    loop.body = run(loop.body);
    // Threads combine what a bound loop updates, and these parts are each thread's own.
    if (is_bound) loop.body = spelled_out(loop.body, parts);
    const auto length = static_cast<std::int64_t>(terms_in_a_block / each) * (is_simd(loop) ? simd_block_factor : 1);
    result.push_back({cut(std::move(loop), is_bound ? 1 : length, std::move(flush))});
    return result;
  }

  Block in_pairs(For loop, std::vector<Sum> sums) {
    const std::int64_t trips = as_integer(loop.end).value_or(0);
    // Equal narrow values add up exactly in any order.
    const auto is_wide = [](const Expr& term) { return is_cheap(term) && !is_narrow(unwidened(term)->type); };
    std::erase_if(sums, [&](const Sum& sum) {
      return !loop.unrolled || !spans(loop, loop.end) || trips < 2 || !sum.buffer.shape.empty() ||
             !sum.all_terms(is_wide);
    });
    Block result;
    Block after;
    for (const Sum& sum : sums) {
      const Type type = sum.buffer.type;
      const std::string slots = context_.names.fresh("terms");
      const Expr term = load(context_.names.fresh("term"), type);
      result.push_back(declare(slots, type, {trips}));
      // Adding to a negative zero changes nothing, so the compiler drops that addition.
      Block body = {declare(term->name, type), assign(term, real_constant(type, -0.0))};
      append(body, redirected(loop.body, sum, term->name));
      body.push_back(assign(load(slots, type, {loop.index}), term));
      loop.body = std::move(body);
      std::vector<Expr> terms;
      for (std::int64_t slot = 0; slot < trips; ++slot) terms.push_back(load(slots, type, {slot}));
      after.push_back(assign(sum.updates[0].target, balanced_sum(terms), Op::add));
    }
    result.push_back(entered(std::move(loop)));
    append(result, std::move(after));
    return result;
  }

 private:
  Stmt entered(For loop) {
    loop.body = run(loop.body);
    return {std::move(loop)};
  }

  std::vector<Sum> sums_of(const Stmt& loop) const {
    const std::set<std::string> own = definitions_in(loop);
    const Block& body = as<For>(loop)->body;
    std::map<std::string, std::vector<Store>> updates;
    std::set<std::string> shared;
    visit(body, [&](const Stmt& stmt) {
      const Store* store = as_float_sum(stmt);
      if (store != nullptr && !own.contains(store->target->name)) updates[store->target->name].push_back(*store);
      const auto* inner = as<For>(stmt);
      if (context_.on_gpu && inner != nullptr && inner->level != Level::none) shared.merge(effects_of(stmt).writes);
    });
    std::map<std::string, std::size_t> uses;
    if (!updates.empty()) visit_expressions(loop, [&](const Expr& node) { ++uses[node->name]; });
    std::vector<Sum> sums;
    for (const auto& [name, stores] : updates) {
      if (uses[name] != stores.size() || shared.contains(name)) continue;
      const auto found = declared_.find(name);
      if (!context_.on_gpu) {
        if (stores[0].target->args.empty()) sums.push_back({{name, stores[0].target->type}, stores});
      } else if (found != declared_.end() && found->second.space == Space::registers &&
                 register_count(found->second).value_or(terms_in_a_block + 1) <= terms_in_a_block) {
        sums.push_back({found->second, stores});
      }
    }
    return sums;
  }

  bool is_simd(const For& loop) const { return !context_.on_gpu && loop.level == Level::lane; }

  double trips_of(const For& loop) const {
    const auto few = context_.few_trips.find(loop.index->name);
    const std::int64_t most = few != context_.few_trips.end()
                                  ? few->second
                                  : range_of(trip_count(loop, context_.ranges), context_.ranges).high;
    return std::clamp(static_cast<double>(most), 1.0, unknown_count);
  }

  double serial_trips(const For& loop) const {
    return trips_of(loop) / (is_simd(loop) ? double{simd_block_factor} : 1);
  }

  /// The terms that the block adds to one element. A loop with more than `most` has blocks of its own, and counts as
  /// one.
  double terms_in(const Block& block, const Sum& sum, double most = terms_in_a_block) const {
    double total = 0;
    for (const Stmt& stmt : block) {
      const auto* store = as<Store>(stmt);
      double terms = store != nullptr && store->target->name == sum.buffer.name ? 1 : 0;
      for (const Block* inner : blocks_of(stmt)) terms = std::max(terms, terms_in(*inner, sum, most));
      if (const auto* loop = as<For>(stmt); loop != nullptr && terms > 0 && !sum.moves_with(*loop)) {
        // A SIMD loop ends by adding its lanes one by one.
        terms *= is_simd(*loop) ? std::min(trips_of(*loop), simd_lanes) : trips_of(*loop);
        if (terms > most && !loop->unrolled) terms = most == terms_in_a_block ? 1 : most;
      }
      total += terms;
    }
    return total;
  }

  /// Adds a block's sum to the total, and leaves in it what rounding dropped.
  Block hand_over(const Expr& part, const Sum& sum) const {
    const Expr total = load(sum.buffer.name, part->type, part->args);
    const Expr before = variable(context_.names.fresh("before"), part->type);
    const Expr is_finite =
        less(unary(Op::abs, total), real_constant(part->type, std::numeric_limits<double>::infinity()));
    return {let(before, total), assign(total, part, Op::add),
            assign(part, select(is_finite, part - (total - before), 0))};
  }

  static Block spelled_out(const Block& body, const std::set<std::string>& buffers) {
    return rewrite(body, [&](Stmt stmt) -> Block {
      auto* store = as<Store>(stmt);
      if (store != nullptr && store->combine && buffers.contains(store->target->name))
        *store = {store->target, store->target + store->value};
      return {std::move(stmt)};
    });
  }

  /// The loop with `flush` after every `length` iterations.
  For cut(For loop, std::int64_t length, Block flush) const {
    // Blocks would hide the test that ends the loop.
    if (const If* test = exit_test_of(loop)) {
      const auto is_test = [&](const Stmt& stmt) { return as<If>(stmt) == test; };
      append(as<If>(*std::ranges::find_if(loop.body, is_test))->then, std::move(flush));
      return loop;
    }
    const std::int64_t step = as_integer(loop.step).value_or(0);
    const bool end_is_steady = !mentions_any(loop.end, effects_of(loop.body).writes);
    if (length <= 1 || step == 0 || std::abs(step) >= small_limit || !end_is_steady) {
      if (is_simd(loop)) loop.level = Level::none;
      append(loop.body, std::move(flush));
      return loop;
    }
    const Expr start = variable(context_.names.fresh(loop.index->name + "0"), loop.index->type);
    For blocks = loop_over(start, loop.begin, loop.end, step * length, {});
    loop.begin = start;
    loop.end = cast(start->type, binary(step > 0 ? Op::min : Op::max, start + step * length, loop.end));
    blocks.body = {{std::move(loop)}};
    append(blocks.body, std::move(flush));
    return blocks;
  }

  const SumContext& context_;
  Rule rule_;
  std::map<std::string, Buffer> declared_;
};

}  // namespace

Block with_products_marked(const Block& nest) { return rewrite(nest, mark_products); }

double longest_sum(const Block& nest, const Integers& values, int lanes) {
  double longest = 0;
  for (const Stmt& stmt : nest) {
    double terms = as_float_sum(stmt) != nullptr ? 1 : 0;
    for (const Block* inner : blocks_of(stmt)) terms = std::max(terms, longest_sum(*inner, values, lanes));
    if (const auto* loop = as<For>(stmt); loop != nullptr && loop->kind != LoopKind::map && terms > 0) {
      const double trips =
          bounds_load(*loop) ? unknown_count : static_cast<double>(estimate(trip_count(*loop, {}), values));
      const int sharers = loop->level == Level::none ? 1 : std::max(loop->width, lanes);
      terms = std::min(terms * std::max(trips / sharers, 1.0), unknown_count);
    }
    longest = std::max(longest, terms);
  }
  return longest;
}

Block sum_in_f64(const Block& nest, const SumContext& context) {
  return SumRewriter(context, &SumRewriter::in_f64).run(nest);
}

Block sum_in_blocks(const Block& nest, const SumContext& context) {
  return SumRewriter(context, &SumRewriter::in_blocks).run(nest);
}

Block sum_in_pairs(const Block& nest, const SumContext& context) {
  return SumRewriter(context, &SumRewriter::in_pairs).run(nest);
}

}  // namespace warploom
