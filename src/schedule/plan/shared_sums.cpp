#include "schedule/plan/shared_sums.h"

#include <algorithm>

#include "analysis/graph/cuts.h"
#include "analysis/graph/nests.h"
#include "analysis/graph/nodes.h"

namespace warploom {

std::optional<SharedSum> share_sum(const Graph& graph, const Result& result,
                                   const std::map<std::string, Buffer>& buffers, const Ranges& ranges, Names& names) {
  Expr read;
  bool is_one = as_integer(result.where) == 1;
  visit(result.value, [&](const Expr& part) {
    if (!is_node(graph, part)) return;
    is_one = is_one && (!read || read == part);
    read = part;
  });
  if (!is_one || !read || read->type != Type::f32 || !is_product(graph.nodes.at(read->name)) ||
      !std::ranges::is_permutation(read->args, variables_of(result.indices))) {
    return std::nullopt;
  }
  SharedSum shared = {array_over(result.indices, names.fresh("sums"), read->type)};
  const Expr sum = load(shared.sums.name, read->type, variables_of(result.indices));
  std::map<std::string, Buffer> arrays = buffers;
  arrays[shared.sums.name] = shared.sums;
  shared.adds = {.indices = result.indices, .target = sum, .value = read, .span = result.span, .adds = true};
  if (auto apart = with_groups_apart(graph, shared.adds, ranges)) shared.adds = std::move(*apart);
  const Result zeroes = {
      .indices = result.indices, .target = sum, .value = constant(sum->type, 0), .span = result.span};
  shared.before = nests_for({.results = {zeroes}}, arrays, ranges, names);
  Result finishes = result;
  finishes.value = rewrite(result.value, [&](const Expr& part) { return part == read ? sum : part; });
  shared.after = nests_for({.results = {finishes}}, arrays, ranges, names);
  return shared;
}

}  // namespace warploom
