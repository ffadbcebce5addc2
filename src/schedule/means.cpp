#include "schedule/means.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/graph/factoring.h"
#include "analysis/loop_forms.h"
#include "analysis/terms.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// By scalar or temporary array that holds a finished sum: its number of terms.
using TermCounts = std::map<std::string, Expr>;

Expr uncast(Expr expr) {
  while (expr->op == Op::cast) expr = Expr(expr->args[0]);
  return expr;
}

/// The name that the expression only reads; empty if it does more.
std::string name_read_by(const Expr& expr) {
  return expr->op == Op::variable || expr->op == Op::load ? expr->name : std::string();
}

/// The integer that a float divisor is made of; absent if there is none.
Expr as_count(const Expr& divisor) {
  if (is_integer(divisor->type)) return cast(Type::i64, divisor);
  if (divisor->op == Op::cast) return as_count(divisor->args[0]);
  if (divisor->op == Op::constant && divisor->real >= 1 && divisor->real < 0x1p53 &&
      divisor->real == std::floor(divisor->real))
    return constant(Type::i64, static_cast<std::int64_t>(divisor->real));
  const Expr first = divisor->op == Op::mul ? as_count(divisor->args[0]) : Expr();
  const Expr second = first ? as_count(divisor->args[1]) : Expr();
  return second ? first * second : second;
}

/// How many terms the statements add to a scalar, if they set it to zero and then run one box of loops.
Expr terms_added_to(const std::string& sum, const Block& block, const std::vector<Index>& outer) {
  std::vector<const Stmt*> writers;
  for (const Stmt& stmt : block) {
    if (as<Decl>(stmt) == nullptr && effects_of(stmt).writes.contains(sum)) writers.push_back(&stmt);
  }
  const Store* start = writers.size() == 2 ? as<Store>(*writers[0]) : nullptr;
  if (start == nullptr || start->combine || start->value != constant(start->value->type, 0) ||
      as<For>(*writers[1]) == nullptr) {
    return {};
  }
  const auto reads_early = [&](const Stmt& stmt) { return mentions(Block{stmt}, sum); };
  if (std::any_of(writers[0] + 1, writers[1], reads_early)) return {};
  const std::vector<const For*> loops = perfect_nest(*writers[1]);
  const std::set<std::string> inner = definitions_in(*writers[1]);
  Expr count = constant(Type::i64, 1);
  for (const For* loop : loops) {
    // A difference might be negative, and is then no count.
    const auto subtracts = [](const Expr& node) { return node->op == Op::sub || as_integer(node).value_or(0) < 0; };
    if (contains(simplify(loop->end - loop->begin), subtracts)) return {};
    if (as_integer(loop->step) != 1 || loop->level != Level::none || bounds_load(*loop) || bounds_mention(*loop, inner))
      return {};
    count = count * (loop->end - loop->begin);
  }
  Block updates = loops.back()->body;
  std::erase_if(updates, [&](const Stmt& stmt) { return !reads_early(stmt); });
  const Store* update = updates.size() == 1 ? as<Store>(updates[0]) : nullptr;
  if (update == nullptr || update->target->name != sum || update->combine != Op::add || mentions(update->value, sum))
    return {};
  // A matrix product must stay one.
  return has_two_sides(update->value, outer) ? Expr() : simplify(count);
}

/// Adds the block's sums, and the lets and temporaries that only copy one.
void find_sums(const Block& block, const Block& whole, const std::vector<Index>& outer,
               std::set<std::string>& temporaries, TermCounts& sums) {
  const auto has_one_store = [&](const std::string& name) {
    int stores = 0;
    visit(whole, [&](const Stmt& stmt) { stores += as<Store>(stmt) && as<Store>(stmt)->target->name == name ? 1 : 0; });
    return stores == 1;
  };
  for (const Stmt& stmt : block) {
    if (const auto* decl = as<Decl>(stmt); decl != nullptr && is_float(decl->buffer.type)) {
      const Expr count = decl->buffer.shape.empty() ? terms_added_to(decl->buffer.name, block, outer) : Expr();
      if (count) sums[decl->buffer.name] = count;
      temporaries.insert(decl->buffer.name);
    } else if (const auto* let = as<Let>(stmt); let != nullptr && sums.contains(name_read_by(let->value))) {
      sums[let->name] = sums.at(let->value->name);
    } else if (const auto* store = as<Store>(stmt); store != nullptr && sums.contains(name_read_by(store->value))) {
      const std::string& name = store->target->name;
      if (!store->combine && temporaries.contains(name) && has_one_store(name))
        sums[name] = sums.at(store->value->name);
    }
    std::vector<Index> around = outer;
    if (const auto* loop = as<For>(stmt)) around.push_back({loop->index->name, loop->end});
    for (const Block* inner : blocks_of(stmt)) find_sums(*inner, whole, around, temporaries, sums);
  }
}

bool is_mean(const Expr& expr, const TermCounts& sums) {
  const auto sum = expr->op == Op::div ? sums.find(name_read_by(expr->args[0])) : sums.end();
  const Expr count = sum != sums.end() ? as_count(expr->args[1]) : Expr();
  return count && same_product(simplify(count), sum->second);
}

/// The sums whose means are subtracted, and those that they are copies of.
std::set<std::string> sums_to_bound(const Block& body, const TermCounts& sums) {
  std::map<std::string, std::string> mean_in;  // By let or array: the sum whose mean it holds.
  std::map<std::string, std::string> copy_of;
  const auto sum_behind = [&](const Expr& value) {
    const Expr plain = uncast(value);
    if (is_mean(plain, sums)) return plain->args[0]->name;
    const auto held = mean_in.find(name_read_by(plain));
    return held != mean_in.end() ? held->second : std::string();
  };
  const auto note = [&](const std::string& name, const Expr& value) {
    if (const std::string sum = sum_behind(value); !sum.empty()) mean_in[name] = sum;
    if (sums.contains(name) && sums.contains(name_read_by(value))) copy_of[name] = value->name;
  };
  visit(body, [&](const Stmt& stmt) {
    if (const auto* let = as<Let>(stmt)) note(let->name, let->value);
    if (const auto* store = as<Store>(stmt); store != nullptr && !store->combine)
      note(store->target->name, store->value);
  });
  std::set<std::string> bounded;
  visit_expressions(body, [&](const Expr& node) {
    if (node->op != Op::sub && node->op != Op::negate) return;
    for (std::string sum = sum_behind(node->args.back()); !sum.empty() && bounded.insert(sum).second;)
      sum = copy_of[sum];
  });
  return bounded;
}

}  // namespace

Kernel with_bounded_means(Kernel kernel) {
  if (!any_node(kernel.body, [](const Expr& node) { return node->op == Op::div && as_count(node->args[1]); }))
    return kernel;
  TermCounts sums;
  std::set<std::string> temporaries;
  find_sums(kernel.body, kernel.body, {}, temporaries, sums);
  const std::set<std::string> bounded = sums_to_bound(kernel.body, sums);
  if (bounded.empty()) return kernel;

  Names names(kernel);
  constexpr std::array ops = {Op::min, Op::max};
  std::array<std::map<std::string, std::string>, 2> bounds;
  for (const std::string& sum : bounded) {
    bounds[0][sum] = names.fresh(sum + "_least");
    bounds[1][sum] = names.fresh(sum + "_greatest");
  }
  const auto bound_of = [&](const Expr& read, std::size_t side) {
    const std::string& name = bounds.at(side).at(read->name);
    return read->op == Op::load ? load(name, read->type, read->args) : variable(name, read->type);
  };
  kernel.body = map_expressions(std::move(kernel.body), [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (!is_mean(node, sums) || !bounded.contains(node->args[0]->name)) return node;
      return minimum(maximum(node, bound_of(node->args[0], 0)), bound_of(node->args[0], 1));
    });
  });
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) {
    Block all = {stmt};
    if (!blocks_of(stmt).empty()) return all;
    for (std::size_t side = 0; side < 2; ++side) {
      Stmt twin = stmt;
      if (auto* decl = as<Decl>(twin); decl != nullptr && bounded.contains(decl->buffer.name)) {
        decl->buffer.name = bounds.at(side).at(decl->buffer.name);
      } else if (auto* let = as<Let>(twin); let != nullptr && bounded.contains(let->name)) {
        *let = {bounds.at(side).at(let->name), bound_of(let->value, side)};
      } else if (auto* store = as<Store>(twin); store != nullptr && bounded.contains(store->target->name)) {
        store->target = bound_of(store->target, side);
        if (store->combine) {
          store->combine = ops.at(side);
        } else {
          const bool starts = store->value->op == Op::constant;
          store->value = starts ? identity_of(ops.at(side), store->value->type) : bound_of(store->value, side);
        }
      } else {
        break;
      }
      all.push_back(std::move(twin));
    }
    return all;
  });
  return kernel;
}

}  // namespace warploom
