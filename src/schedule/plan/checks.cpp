#include "schedule/plan/checks.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/loop_forms.h"
#include "analysis/passes.h"
#include "analysis/terms.h"
#include "ir/print.h"
#include "schedule/tile/factors.h"

namespace warploom {
namespace {

bool is_report(const Expr& expr) { return expr->op == Op::call && expr->name == "report_fault"; }

/// A report's value is 0.
Expr silenced(const Expr& expr) {
  if (!may_fault(expr)) return expr;
  return simplify(rewrite(expr, [](const Expr& node) {
    if (node->op == Op::select && node->args[1] == node->args[2]) return node->args[1];
    return is_report(node) ? constant(node->type, 0) : node;
  }));
}

/// The way to a statement: a box around its loops, and the conditions that hold there, outermost first.
struct CheckPath {
  std::vector<Index> box;
  std::vector<Expr> conditions;
  Substitution values;  ///< Of lets and indices.
};

CheckPath under(CheckPath path, const Expr& condition) {
  path.conditions.push_back(condition);
  return path;
}

Block loops_around(const std::vector<Index>& indices, Block body, LoopKind kind, const SourceSpan& span) {
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
    const Expr zero = constant(Type::i64, 0);
    body = {{For{variable(index->name), zero, index->extent, constant(Type::i64, 1), std::move(body), kind}, span}};
  }
  return body;
}

class CheckWriter {
 public:
  CheckWriter(const Stmt& nest, const Facts& facts, Names& names)
      : facts_(facts), names_(names), changed_(effects_of(without_reports({nest})).writes) {}

  bool add(const Block& block, CheckPath path) {
    for (const Stmt& stmt : block) {
      const auto value_of = [&](const Expr& expr) { return silenced(substitute(expr, path.values)); };
      span_ = stmt.span;
      for (const Expr* expr : expressions_of(stmt)) {
        if (!add(substitute(*expr, path.values), path)) return false;
      }
      if (const auto* let = as<Let>(stmt)) path.values[let->name] = value_of(let->value);
      if (const auto* branch = as<If>(stmt)) {
        const Expr test = value_of(branch->condition);
        if (!add(branch->then, under(path, test)) || !add(branch->otherwise, under(path, negation_of(test))))
          return false;
      }
      const auto* loop = as<For>(stmt);
      if (loop != nullptr && !add_loop(*loop, value_of(loop->begin), value_of(loop->end), path)) return false;
    }
    return true;
  }

  Block checks;

 private:
  bool add_loop(const For& loop, const Expr& begin, const Expr& end, CheckPath path) {
    if (!any_node(loop.body, is_report)) return true;
    const Expr first = bound_over(begin, path.box, Extreme::least);
    const Expr last = bound_over(end, path.box, Extreme::greatest);
    if (!first || !last || as_integer(loop.step) != 1) return false;
    path.box.push_back({names_.fresh(loop.index->name), simplify(last - first, facts_.ranges)});
    const Expr index = path.values[loop.index->name] = simplify(first + variable(path.box.back().name));
    if (first != begin) path.conditions.push_back(less_equal(begin, index));
    if (last != end) path.conditions.push_back(less(index, end));
    return add(loop.body, std::move(path));
  }

  bool add(const Expr& expr, const CheckPath& path) {
    if (!may_fault(expr)) return true;
    if (is_report(expr)) return add_report(expr, path);
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    for (std::size_t at = 0; at < expr->args.size(); ++at) {
      const Expr test = is_lazy && at > 0 ? silenced(expr->args[0]) : Expr();
      const bool on_failure = expr->op == Op::logical_or || at == 2;
      if (!add(expr->args[at], test ? under(path, on_failure ? negation_of(test) : test) : path)) return false;
    }
    return true;
  }

  /// The last condition is that an access is bad. Only where that holds do the other loops look for a way to it.
  bool add_report(const Expr& report, const CheckPath& path) {
    Expr reached = all_of(path.conditions);
    if (path.conditions.empty() || mentions_any(reached, changed_)) return false;
    Expr is_bad = rewrite(path.conditions.back(), [&](const Expr& node) {
      return node->op == Op::load ? padded_load(node, facts_.buffers.at(node->name), path.box, facts_.ranges) : node;
    });
    std::vector<Index> outer;
    std::vector<Index> inner;
    for (const Index& index : path.box) {
      if (mentions(reached, index.name)) {
        (mentions(is_bad, index.name) ? outer : inner).push_back(index);
      } else {
        reached = both(simplify(less(0, index.extent), facts_.ranges), reached);
      }
    }
    // An entry of a table that serves a whole block of an index is tested once for that block.
    for (Index& index : outer) {
      constexpr std::int64_t shortest_block = 32;
      const std::int64_t block = period_along(is_bad, index.name);
      if (block < shortest_block) continue;
      const Index member = inner.emplace_back(Index{names_.fresh("member"), constant(Type::i64, block)});
      const Expr first = variable(index.name) * block;
      const Expr place = first + variable(member.name);
      is_bad = substitute(is_bad, {{index.name, first}});
      reached = both(less(place, index.extent), substitute(reached, {{index.name, place}}));
      index.extent = ceil_div(index.extent, block);
    }
    if (outer.empty()) outer.push_back({names_.fresh("once"), constant(Type::i64, 1)});
    Block check = {{If{reached, {{Call{report}, span_}}}, span_}};
    if (!inner.empty()) check = {{If{is_bad, loops_around(inner, check, LoopKind::sequential, span_)}, span_}};
    check = loops_around(outer, std::move(check), LoopKind::map, span_);
    // Two accesses that fail together need only one report.
    const Block unnumbered = map_expressions(with_numbered_names(check), [](const Expr& expr) {
      return is_report(expr) ? with_args(expr, {expr->args[0], 0}) : expr;
    });
    if (seen_.insert(print(unnumbered)).second) append(checks, std::move(check));
    return true;
  }

  const Facts& facts_;
  Names& names_;
  std::set<std::string> changed_;
  std::set<std::string> seen_;
  SourceSpan span_;
};

}  // namespace

bool has_reports(const Stmt& nest) { return any_node({nest}, is_report); }

Block without_reports(const Block& block) {
  return rewrite(block, [](Stmt stmt) -> Block {
    const auto* branch = as<If>(stmt);
    if (as<Call>(stmt) != nullptr && is_report(*expressions_of(stmt)[0])) return {};
    if (branch != nullptr && branch->then.empty() && branch->otherwise.empty()) return {};
    for (Expr* expr : expressions_of(stmt)) *expr = silenced(*expr);
    return {std::move(stmt)};
  });
}

std::optional<Block> checks_of(const Stmt& nest, const Facts& facts, Names& names) {
  CheckWriter writer(nest, facts, names);
  return writer.add({nest}, {}) ? std::optional(std::move(writer.checks)) : std::nullopt;
}

}  // namespace warploom
