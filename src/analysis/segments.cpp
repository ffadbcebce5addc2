#include "analysis/segments.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/integer_sets.h"
#include "analysis/loop_forms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// The limit in `op(data, limit)`.
Expr limit_in(const Expr& bound, Op op) {
  for (std::size_t at = 0; bound->op == op && at < 2; ++at) {
    if (!has_load(bound->args[at])) return bound->args[at];
  }
  return {};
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
  if (!extent || as_integer(range.step) != 1) return std::nullopt;

  Index segment = {"the only segment", constant(Type::i64, 1)};
  const auto chooses = [&](const For* loop) { return bounds_mention(range, {loop->index->name}); };
  if (const auto chooser = std::find_if(loops.begin(), ranged, chooses); chooser != ranged) {
    if (!spans(**chooser, (*chooser)->end) || std::any_of(chooser + 1, ranged, chooses)) return std::nullopt;
    segment = {(*chooser)->index->name, (*chooser)->end};
  }
  const std::set<std::string> written = effects_of(nest).writes;
  const std::set<std::string> tables = effects_of(Stmt{For{range.index, range.begin, range.end, range.step}}).reads;
  const auto is_guard = [](const Expr& node) { return node->op == Op::call && node->name == "report_fault"; };
  if (meet(tables, written) || any_node(range.body, is_guard)) return std::nullopt;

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
  product->segments = {range.index->name, range.begin, range.end, std::move(whole)};
  return product;
}

std::optional<Contraction> match_whole_or_segments(const Stmt& nest) {
  std::optional<Contraction> product = match_contraction(nest);
  return product ? product : match_segments(nest);
}

bool may_run_whole(const Stmt& nest, const Segments& segments, const Premises& premises,
                   std::map<std::string, Buffer> buffers) {
  buffers.merge(buffers_of({.body = {nest}}));
  const auto is_unknown = [&](const Expr& node) { return node->op == Op::load && !buffers.contains(node->name); };
  if (any_node({nest}, is_unknown)) return false;
  // `pad` tests the subscripts that are data, which leaves the others to prove.
  Stmt unpadded = segments.whole.front();
  rewrite_expressions(unpadded, [&](const Expr& node) {
    if (node->op != Op::select || node->args[1]->op != Op::load) return node;
    const Expr& element = node->args[1];
    const auto is_tested = [&](const Expr& bound) { return !has_load(bound) || implies({node->args[0]}, bound); };
    if (!std::ranges::all_of(bounds_of(element->args, buffers.at(element->name)), is_tested)) return node;
    Buffer rest = {.name = fmt::format("padded {}", buffers.size())};
    std::vector<Expr> subscripts;
    for (std::size_t axis = 0; axis < element->args.size(); ++axis) {
      if (has_load(element->args[axis])) continue;
      subscripts.push_back(element->args[axis]);
      rest.shape.push_back(buffers.at(element->name).shape[axis]);
    }
    buffers[rest.name] = rest;
    return with_args(node, {node->args[0], load(rest.name, element->type, subscripts), node->args[2]});
  });
  Premises inside = premises;
  for (const For* loop : perfect_nest(nest)) std::ranges::copy(range_conditions(*loop), std::back_inserter(inside));
  return implies(inside, less_equal(0, variable(segments.index))) && proven_in_bounds(unpadded, premises, buffers);
}

}  // namespace warploom
