#include "analysis/access.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

class Collector {
 public:
  explicit Collector(std::set<std::string> written) : written_(std::move(written)) {}

  void add(const Stmt& stmt) {
    span_ = stmt.span;
    if (const auto* store = as<Store>(stmt)) {
      add_reads(store->value);
      add_access(store->target, true, store->combine);
      return;
    }
    for (const Expr* expr : expressions_of(stmt)) add_reads(*expr);
    if (const auto* decl = as<Decl>(stmt)) private_.insert(decl->buffer.name);
    if (const auto* let = as<Let>(stmt)) found_.locals.insert(let->name);
    if (const auto* loop = as<For>(stmt)) {
      found_.locals.insert(loop->index->name);
      const For bounds{loop->index, frozen(loop->begin), frozen(loop->end), frozen(loop->step)};
      add_block(range_conditions(bounds), loop->body);
    }
    if (const auto* branch = as<If>(stmt)) {
      const Expr condition = frozen(branch->condition);
      add_block({condition}, branch->then);
      add_block({unary(Op::logical_not, condition)}, branch->otherwise);
    }
  }

  AccessSet take() { return std::move(found_); }

 private:
  void under(const std::vector<Expr>& conditions, const std::function<void()>& action) {
    when_.insert(when_.end(), conditions.begin(), conditions.end());
    action();
    when_.resize(when_.size() - conditions.size());
  }

  void add_block(const std::vector<Expr>& conditions, const Block& block) {
    under(conditions, [&] {
      for (const Stmt& stmt : block) add(stmt);
    });
  }

  void add_reads(const Expr& expr) {
    const std::vector<Expr>& args = expr->args;
    if (expr->op == Op::load) {
      add_access(expr, false, std::nullopt);
    } else if (expr->op == Op::select && !has_load(args[0])) {
      under({args[0]}, [&] { add_reads(args[1]); });
      under({unary(Op::logical_not, args[0])}, [&] { add_reads(args[2]); });
    } else {
      for (const Expr& arg : args) add_reads(arg);
    }
  }

  void add_access(const Expr& element, bool writes, std::optional<Op> combine) {
    for (const Expr& subscript : element->args) add_reads(subscript);
    if (private_.contains(element->name)) return;
    std::vector<Access>& accesses = found_.by_buffer[element->name];
    const auto [first, last] = positions_.equal_range(element->hash);
    const bool repeated = std::any_of(first, last, [&](const auto& entry) {
      if (entry.second >= accesses.size()) return false;
      const Access& other = accesses[entry.second];
      return other.writes == writes && other.combine == combine && other.when == when_ && other.element == element;
    });
    if (repeated) return;
    positions_.emplace(element->hash, accesses.size());
    Access access{.element = element, .writes = writes, .combine = combine, .when = when_, .span = span_};
    for (const Expr& subscript : element->args) access.subscripts.push_back(frozen(subscript));
    accesses.push_back(std::move(access));
  }

  Expr frozen(const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::load || !written_.contains(node->name)) return node;
      const std::string name = fmt::format("?{}", found_.locals.size());
      found_.locals.insert(name);
      return variable(name, node->type);
    });
  }

  std::set<std::string> written_;
  std::set<std::string> private_;
  std::vector<Expr> when_;
  SourceSpan span_;
  std::unordered_multimap<std::size_t, std::size_t> positions_;  ///< From an element's hash to its accesses.
  AccessSet found_;
};

}  // namespace

bool has_load(const Expr& expr) {
  return contains(expr, [](const Expr& node) { return node->op == Op::load || node->op == Op::call; });
}

Premises premises_of(const Kernel& kernel) {
  Premises premises;
  for (const std::string& size : kernel.sizes) premises.push_back(less_equal(0, variable(size)));
  return premises;
}

std::vector<Expr> range_conditions(const For& loop) {
  const Expr upward = both(less_equal(loop.begin, loop.index), less(loop.index, loop.end));
  const Expr downward = both(less(loop.end, loop.index), less_equal(loop.index, loop.begin));
  const Expr on_step = equal(binary(Op::floor_mod, loop.index - loop.begin, unary(Op::abs, loop.step)), 0);
  const std::int64_t step = as_integer(loop.step).value_or(0);
  if (step == 0) {
    return {binary(Op::logical_or, both(less(0, loop.step), upward), both(less(loop.step, 0), downward)), on_step};
  }
  std::vector<Expr> conditions = conjuncts(step > 0 ? upward : downward);
  if (step != 1 && step != -1) conditions.push_back(on_step);
  return conditions;
}

Premises premises_inside(const Stmt& stmt, const Block& inner, Premises outer) {
  std::vector<Expr> conditions;
  if (const auto* loop = as<For>(stmt)) conditions = range_conditions(*loop);
  if (const auto* branch = as<If>(stmt)) {
    conditions = conjuncts(&inner == &branch->then ? branch->condition : unary(Op::logical_not, branch->condition));
  }
  std::ranges::remove_copy_if(conditions, std::back_inserter(outer), has_load);
  return outer;
}

AccessSet accesses_of(const Stmt& stmt, const std::set<std::string>& also_written) {
  std::set<std::string> written = effects_of(stmt).writes;
  written.insert(also_written.begin(), also_written.end());
  Collector collector(std::move(written));
  collector.add(stmt);
  return collector.take();
}

std::string plain_name(const std::string& name) { return name.substr(0, name.find('#')); }

std::string describe(const Expr& element) {
  const auto is_fault = [](const Expr& expr) { return expr->op == Op::call; };
  if (const auto known = as_integer(element); known && is_integer(element->type)) return std::to_string(*known);
  return print(rewrite(element, [&](const Expr& node) {
    // The user wrote neither the guards nor the widening of subscripts.
    if (node->op == Op::select && contains(node->args[2], is_fault)) return node->args[1];
    if (node->op == Op::cast && node->type == Type::i64 && is_integer(node->args[0]->type)) return node->args[0];
    ExprNode plain = *node;
    plain.name = plain_name(plain.name);
    if (plain.op == Op::udiv) plain.op = Op::floor_div;
    if (plain.op == Op::umod) plain.op = Op::floor_mod;
    return Expr(std::move(plain));
  }));
}

std::string describe(const Access& access) {
  const char* const writing = access.combine ? "update of" : "write to";
  const std::string where = location(access.span);
  return fmt::format("the {} {}{}{}", access.writes ? writing : "read of", describe(access.element),
                     where.empty() ? "" : " at ", where);
}

}  // namespace warploom
