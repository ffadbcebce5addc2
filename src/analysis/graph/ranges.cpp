#include "analysis/graph/ranges.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/loop_forms.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {

std::optional<DataRange> as_data_range(const Expr& condition, const std::vector<Index>& indices) {
  const auto index = std::ranges::find_if(indices, [&](const Index& own) { return mentions(condition, own.name); });
  if (!has_load(condition) || may_fault(condition) || index == indices.end()) return std::nullopt;
  const Expr own = variable(index->name);
  DataRange range = {index->name};
  for (const Expr& part : conjuncts(condition)) {
    const bool is_begin = part->op == Op::less_equal && part->args[1] == own;
    if (!is_begin && !(part->op == Op::less && part->args[0] == own)) return std::nullopt;
    const Expr& bound = part->args[is_begin ? 0 : 1];
    if (mentions(bound, indices)) return std::nullopt;
    Expr& all = is_begin ? range.begin : range.end;
    all = all ? binary(is_begin ? Op::max : Op::min, all, bound) : bound;
  }
  if (!range.begin) range.begin = constant(Type::i64, 0);
  range.end = range.end ? minimum(range.end, index->extent) : index->extent;
  return range;
}

const For* loop_over_rounds(const Stmt& nest) {
  const std::vector<const For*> loops = perfect_nest(nest);
  const auto first = std::ranges::find_if(loops, [](const For* loop) { return loop->kind != LoopKind::map; });
  const auto is_chosen = [&](const For* loop) {
    return loop->kind == LoopKind::map && bounds_load(*loop) && bounds_mention(*loop, {(*first)->index->name});
  };
  return first != loops.end() && std::any_of(first, loops.end(), is_chosen) ? *first : nullptr;
}

bool points_stay_apart(const Graph& graph, const std::set<std::string>& written) {
  for (const Result& result : graph.results) {
    const auto is_subscript = [&](const Index& index) {
      return std::ranges::count(result.target->args, variable(index.name)) > 0;
    };
    const auto strays = [&](const Expr& node) {
      return node->op == Op::load && written.contains(node->name) &&
             std::ranges::count(graph.results, node, &Result::target) == 0;
    };
    const auto shares_array = [&](const Result& other) { return other.target->name == result.target->name; };
    if (!std::ranges::all_of(result.indices, is_subscript) || mentions(result.target, graph.rounds->name) ||
        std::ranges::count_if(graph.results, shares_array) > 1 || contains(result.value, strays) ||
        mentions_any(result.where, written)) {
      return false;
    }
  }
  return std::ranges::none_of(
      graph.nodes, [&](const auto& entry) { return entry.second.initial || mentions_any(entry.second.body, written); });
}

}  // namespace warploom
