#include <algorithm>

#include "schedule/nest/reductions.h"
#include "schedule/patch/patch.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// A patch is fitted to a map's extent up to this. Of a longer one it need only know that.
constexpr std::int64_t longest_fitted_map = 32;
constexpr std::int64_t fewest_shared_trips = 256;

/// All that a patch could want to know about the sizes in the nest's ranges.
std::vector<Expr> wishes_of(const Stmt& nest, const Restructuring& context) {
  std::vector<const For*> maps = perfect_nest(nest);
  std::erase_if(maps, [](const For* loop) { return loop->kind != LoopKind::map; });
  std::vector<Expr> terms;
  const auto add = [&](const For& loop, bool is_outer) {
    visit(loop.begin + loop.end, [&](const Expr& node) {
      const auto value = node->op == Op::variable ? context.value_of(node) : std::nullopt;
      if (!value || (!is_outer && *value > longest_short_loop)) return;
      const Expr term =
          is_outer && *value > longest_fitted_map ? less_equal(longest_fitted_map, node) : equal(node, *value);
      if (std::ranges::count(terms, term) == 0 && as_integer(simplify(term, context.facts.ranges)) != 1)
        terms.push_back(term);
    });
  };
  for (const For* map : maps) add(*map, true);
  if (maps.empty()) return {};
  for (const std::string& name : effects_of(nest).reads) {
    const auto array = context.facts.buffers.find(name);
    if (array == context.facts.buffers.end()) continue;
    for (const Expr& stride : array->second.strides) {
      const auto value = stride->op == Op::variable ? context.value_of(stride) : std::nullopt;
      if (value && std::ranges::count(terms, equal(stride, *value)) == 0) terms.push_back(equal(stride, *value));
    }
  }
  visit(maps.back()->body, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) add(*loop, false);
  });
  return terms;
}

/// A long loop that adds into a short vector can be shared once that vector's length is known, since each thread then
/// has partial sums of its own.
std::optional<Stmt> with_short_vectors_fixed(const Stmt& nest, const Restructuring& context) {
  const auto* loop = as<For>(nest);
  const NestSchedule options;
  if (loop == nullptr || loop->kind != LoopKind::reduction || has_binding(nest) ||
      context.value_of(loop->end - loop->begin).value_or(fewest_shared_trips) < fewest_shared_trips ||
      !obstacle_to_sharing(*loop, options)) {
    return std::nullopt;
  }
  std::set<std::string> sizes;
  visit(loop->body, [&](const Stmt& stmt) {
    const auto* inner = as<For>(stmt);
    if (inner == nullptr || inner->kind != LoopKind::map ||
        context.value_of(inner->end).value_or(Range::unbounded) > longest_short_loop)
      return;
    visit(inner->end, [&](const Expr& node) {
      if (node->op == Op::variable) sizes.insert(node->name);
    });
  });
  const Expr premise = context.as_in_this_call(sizes);
  const Block fixed = simplify({nest}, context.assuming(premise).ranges);
  if (sizes.empty() || only_loop(fixed) == nullptr || obstacle_to_sharing(*only_loop(fixed), options))
    return std::nullopt;
  return for_these_sizes(premise, fixed, {nest}, context).front();
}

}  // namespace

Block fix_short_sizes(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  for (Stmt& stmt : host) {
    if (auto fixed = with_short_vectors_fixed(stmt, context)) stmt = std::move(*fixed);
    const auto is_inner = [](const For& loop) { return loop.kind != LoopKind::map; };
    if (as<For>(stmt) == nullptr || as<For>(stmt)->kind != LoopKind::map || !any_loop({stmt}, is_inner)) continue;
    const auto patches_given = [&](const std::vector<Expr>& terms) {
      const auto chosen = choose_patches({stmt}, context.assuming(all_of(terms)), context.values, context.settings);
      return chosen ? details_of(*chosen) : "";
    };
    std::vector<Expr> terms = wishes_of(stmt, context);
    const std::string best = terms.empty() ? "" : patches_given(terms);
    if (best.empty() || patches_given({}) == best || is_near_product(stmt, host)) continue;
    for (std::size_t place = terms.size(); place-- > 0;) {
      std::vector<Expr> fewer = terms;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(place));
      if (patches_given(fewer) == best) terms = std::move(fewer);
    }
    stmt = for_these_sizes(all_of(terms), {stmt}, {stmt}, context).front();
  }
  return host;
}

}  // namespace warploom
