#include "analysis/segments.h"

#include <algorithm>

#include "analysis/shapes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Whether it could be any integer, so that no proof of an access's bounds rests on it.
bool is_unbounded_data(const Expr& expr) {
  if (expr->op == Op::load) return expr->type == Type::i32 || expr->type == Type::i64;
  if (expr->op == Op::cast) return expr->type == Type::i64 && is_unbounded_data(expr->args[0]);
  return expr->op == Op::add && std::ranges::all_of(expr->args, is_unbounded_data);
}

/// The limit in `op(data, limit)`.
Expr limit_in(const Expr& bound, Op op) {
  for (std::size_t at = 0; bound->op == op && at < 2; ++at) {
    if (is_unbounded_data(bound->args[at]) && !has_load(bound->args[1 - at])) return bound->args[1 - at];
  }
  return {};
}

bool starts_at_zero_or_later(const For& loop) {
  const Expr limit = has_load(loop.begin) ? limit_in(loop.begin, Op::max) : loop.begin;
  return limit && as_integer(limit) == 0;
}

/// Whether each point of rows x columns keeps to elements of its own, whichever segments it lies in.
bool points_stay_apart(const Contraction& product, const std::set<std::string>& written) {
  std::map<std::string, Expr> targets;
  for (const Stmt& stmt : product.epilogue) {
    const Expr& target = as<Store>(stmt)->target;
    const auto is_subscript = [&](const Index& index) {
      return std::ranges::count(target->args, variable(index.name)) > 0;
    };
    if (!std::ranges::all_of(product.rows, is_subscript) || !std::ranges::all_of(product.columns, is_subscript) ||
        !targets.emplace(target->name, target).second) {
      return false;
    }
  }
  const auto strays = [&](const Expr& node) {
    return node->op == Op::load && targets.contains(node->name) && node != targets.at(node->name);
  };
  return !any_node(product.epilogue, strays) && std::ranges::none_of(product.products, [&](const Product& p) {
    return mentions_any(p.a, written) || mentions_any(p.b, written);
  });
}

}  // namespace

std::optional<Contraction> match_segments(const Stmt& nest) {
  const std::vector<const For*> loops = perfect_nest(nest);
  const auto ranged = std::ranges::find_if(loops, [](const For* loop) { return bounds_load(*loop); });
  if (ranged == loops.end()) return std::nullopt;
  const For& range = **ranged;
  const Expr extent = limit_in(range.end, Op::min);
  if (!extent || !starts_at_zero_or_later(range) || as_integer(range.step) != 1) return std::nullopt;

  Index segment = {"the only segment", constant(Type::i64, 1)};
  const auto chooses = [&](const For* loop) { return bounds_mention(range, {loop->index->name}); };
  if (const auto chooser = std::find_if(loops.begin(), ranged, chooses); chooser != ranged) {
    if (!spans(**chooser, (*chooser)->end) || std::any_of(chooser + 1, ranged, chooses)) return std::nullopt;
    segment = {(*chooser)->index->name, (*chooser)->end};
  }
  const std::set<std::string> written = effects_of(nest).writes;
  const std::set<std::string> tables = effects_of(Stmt{For{range.index, range.begin, range.end, range.step}}).reads;
  const auto is_table_or_guard = [&](const Expr& node) {
    return node->op == Op::load ? tables.contains(node->name) : node->op == Op::call && node->name == "report_fault";
  };
  if (meet(tables, written) || any_node(range.body, is_table_or_guard)) return std::nullopt;

  Block whole = loops.back()->body;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    whole = wrap({*loop}, std::move(whole), nest.span);
    For& copy = *as<For>(whole.front());
    if (copy.index->name == segment.name) copy.kind = LoopKind::map;
    if (*loop != &range) continue;
    copy.begin = constant(Type::i64, 0);
    copy.end = extent;
  }
  std::optional<Contraction> product = match_contraction(whole.front());
  if (!product) return std::nullopt;
  for (std::vector<Index>* group : {&product->batch, &product->rows, &product->columns})
    std::erase_if(*group, [&](const Index& index) { return index.name == segment.name; });
  const auto is_range = [&](const std::vector<Index>& side) {
    return side.size() == 1 && side[0].name == range.index->name;
  };
  if (!product->batch.empty() || product->rows.empty() || product->columns.empty() ||
      !(is_range(product->rows) || is_range(product->columns)) || !points_stay_apart(*product, written)) {
    return std::nullopt;
  }
  product->batch = {segment};
  product->segments = {range.index->name, range.begin, range.end};
  return product;
}

std::optional<Contraction> match_whole_or_segments(const Stmt& nest) {
  std::optional<Contraction> product = match_contraction(nest);
  return product ? product : match_segments(nest);
}

}  // namespace warploom
