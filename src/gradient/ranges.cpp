#include "gradient/ranges.h"

#include <algorithm>

#include "analysis/loop_forms.h"

namespace warploom::gradient {
namespace {

/// Adds the elements that evaluating the expression is sure to touch.
void add_sure_elements(const Expr& expr, std::vector<Expr>& elements) {
  if (expr->op == Op::load) elements.push_back(expr);
  const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t at = 0; at < (is_lazy ? 1 : expr->args.size()); ++at) add_sure_elements(expr->args[at], elements);
}

using LoopTest = std::function<bool(const For&)>;

void add_sure_elements(const Block& block, const LoopTest& enters, std::vector<Expr>& elements) {
  for (const Stmt& stmt : block) {
    for (const Expr* expr : expressions_of(stmt)) add_sure_elements(*expr, elements);
    if (const auto* loop = as<For>(stmt); loop != nullptr && enters(*loop))
      add_sure_elements(loop->body, enters, elements);
  }
}

Expr axis_walked_by(const For& loop, const LoopTest& enters, const Symbols& symbols) {
  std::vector<Expr> elements;
  add_sure_elements(loop.body, enters, elements);
  const NameSet own = definitions_in(loop.body);
  for (const Expr& element : elements) {
    const auto axis = std::ranges::find(element->args, loop.index);
    if (axis == element->args.end() || own.contains(element->name)) continue;
    const std::vector<Expr>& shape = symbols.arrays.at(element->name).shape;
    return cast(Type::i64, *(shape.end() - (element->args.end() - axis)));
  }
  return {};
}

class Clamper {
 public:
  Clamper(const Block& body, Symbols& symbols) : unknown_(effects_of(body).writes), symbols_(symbols) {}

  /// Returns the tests, inside those of the block's loops and conditions that they need.
  Block clamp(Block& block, bool is_in_segments) {
    Block tests;
    for (Stmt& stmt : block) {
      const auto is_unknown = [&](const Expr* expr) { return mentions_any(*expr, unknown_); };
      const bool is_known = std::ranges::none_of(expressions_of(stmt), is_unknown);
      if (const auto* let = as<Let>(stmt)) {
        // A test could not name it.
        unknown_.insert(let->name);
      } else if (auto* branch = as<If>(stmt); branch != nullptr && is_known) {
        If test = {branch->condition, clamp(branch->then, is_in_segments), clamp(branch->otherwise, is_in_segments)};
        if (!test.then.empty() || !test.otherwise.empty()) tests.push_back({std::move(test), stmt.span});
      } else if (auto* loop = as<For>(stmt); loop != nullptr && is_known) {
        const bool is_segment = has_load(loop->begin) && has_load(loop->end);
        Block inner = clamp(loop->body, is_in_segments || is_segment);
        if (!is_segment || is_in_segments || (reads_own_array(*loop) && !are_offsets(loop->begin, loop->end)))
          append(tests, clamp(*loop, stmt.span));
        if (!inner.empty()) append(tests, around(*loop, std::move(inner), stmt.span));
      } else if (const auto* decl = as<Decl>(stmt); decl != nullptr && &block != top_) {
        own_.insert(decl->buffer.name);
      }
    }
    return tests;
  }

  Block run(Block& body) {
    top_ = &body;
    return clamp(body, false);
  }

 private:
  /// Whether the index is a subscript of an array that an outer loop declares. That has room for the whole axis anyway.
  [[nodiscard]] bool reads_own_array(const For& loop) const {
    return any_node(loop.body, [&](const Expr& node) {
      return node->op == Op::load && own_.contains(node->name) && std::ranges::count(node->args, loop.index) > 0;
    });
  }

  static Block around(const For& loop, Block tests, const SourceSpan& span) {
    const bool varies = mentions(tests, loop.index->name) || as_integer(loop.step) != 1;
    if (varies) return {{For{loop.index, loop.begin, loop.end, loop.step, std::move(tests)}, span}};
    return {{If{less(loop.begin, loop.end), std::move(tests)}, span}};
  }

  Block clamp(For& loop, const SourceSpan& span) {
    if (!is_parallel(loop) || as_integer(loop.step) != 1) return {};
    const auto is_bounded = [&](const Expr& bound, Op op) {
      const Expr plain = unwidened(bound);
      const auto is_uniform = [&](const Expr& part) { return symbols_.is_uniform(part); };
      return !has_load(plain) || (plain->op == op && std::ranges::any_of(plain->args, is_uniform));
    };
    const bool has_floor = is_bounded(loop.begin, Op::max);
    const bool has_ceiling = is_bounded(loop.end, Op::min);
    const auto is_fixed = [&](const For& inner) { return symbols_.is_uniform(bundle({inner.begin, inner.end})); };
    const Expr extent = has_floor && has_ceiling ? Expr() : axis_walked_by(loop, is_fixed, symbols_);
    if (!extent) return {};
    const Expr begin = cast(Type::i64, loop.begin);
    const Expr end = cast(Type::i64, loop.end);
    if (!has_floor) loop.begin = maximum(begin, 0);
    if (!has_ceiling) loop.end = minimum(end, extent);
    const Expr leaves = both(less(begin, end), binary(Op::logical_or, less(begin, 0), less(extent, end)));
    return {
        {If{leaves, {report_of("this range is out of bounds for an axis that it runs over", span, symbols_)}}, span}};
  }

  NameSet unknown_;  ///< What a test that runs before all else cannot read.
  NameSet own_;
  const Block* top_ = nullptr;
  Symbols& symbols_;
};

}  // namespace

Expr axis_walked_by(const For& loop, const Symbols& symbols) {
  return axis_walked_by(loop, [](const For& /*inner*/) { return true; }, symbols);
}

bool are_offsets(const Expr& begin, const Expr& end) {
  return meet(reads_of({.value = begin}), reads_of({.value = end}));
}

Block with_ranges_clamped(Block body, Symbols& symbols) {
  append(symbols.reports, Clamper(body, symbols).run(body));
  return body;
}

}  // namespace warploom::gradient
