#include <algorithm>

#include "schedule/estimate/counts.h"
#include "schedule/patch/slices.h"
#include "schedule/reordered.h"
#include "schedule/restructure/passes.h"
#include "schedule/restructure/trial.h"

namespace warploom {
namespace {

/// A shorter nest cannot make up for one more launch.
constexpr double fewest_trips_for_a_copy = 1 << 24;
/// An input is small if the nest's largest array has so many times its bytes.
constexpr double small_input_ratio = 16;
constexpr double worth_reordering = 0.8;

/// The map's index that the nest's largest array is contiguous along, and that array's bytes.
std::pair<std::string, double> contiguous_map(const Stmt& nest, const Restructuring& context) {
  std::pair<std::string, double> found;
  const std::vector<const For*> maps = perfect_nest(nest);
  visit_expressions(nest, [&](const Expr& node) {
    const auto array = node->op == Op::load ? context.facts.buffers.find(node->name) : context.facts.buffers.end();
    if (array == context.facts.buffers.end()) return;
    const auto axis = unit_axis(array->second);
    const double bytes = bytes_in(array->second, context.values);
    if (!axis || bytes <= found.second) return;
    const auto runs_along = [&](const For* map) {
      return map->kind == LoopKind::map && node->args[*axis] == map->index;
    };
    const auto map = std::ranges::find_if(maps, runs_along);
    found = {map == maps.end() ? "" : (*map)->index->name, bytes};
  });
  return found;
}

Block with_small_inputs_reordered(const Stmt& nest, Restructuring& context) {
  const std::pair<std::string, double> largest = contiguous_map(nest, context);
  if (largest.first.empty()) return {nest};
  std::set<std::string> others = definitions_in(nest);
  others.erase(largest.first);
  std::set<std::string> passed_over = effects_of(nest).writes;
  Block copies;
  Block changed = {nest};
  visit_expressions(nest, [&](const Expr& node) {
    const auto array = node->op == Op::load ? context.facts.buffers.find(node->name) : context.facts.buffers.end();
    if (array == context.facts.buffers.end() || passed_over.contains(node->name) ||
        bytes_in(array->second, context.values) * small_input_ratio > largest.second)
      return;
    const auto reordered = reordered_for(node, array->second, others, largest.first, context.names);
    if (!reordered) return;
    passed_over.insert(node->name);
    copies.push_back(declare(reordered->copy.name, reordered->copy.type, reordered->copy.shape, Space::global));
    copies.push_back(transfer(*reordered, false, context.names, nest.span));
    changed = through_copy(changed, *reordered);
  });
  if (copies.empty()) return {nest};
  append(copies, std::move(changed));
  Restructuring trial = context;
  learn_workspace(copies, trial.facts);
  const auto microseconds = [&](const Block& host) { return trial_microseconds(fix_short_sizes(host, trial), trial); };
  if (!(microseconds(copies) < worth_reordering * microseconds({nest}))) return {nest};
  learn_workspace(copies, context.facts);
  return copies;
}

}  // namespace

Block reorder_small_inputs(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  Block result;
  for (const Stmt& stmt : host) {
    const bool may_gain = as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::map && !has_binding(stmt) &&
                          innermost_trips(stmt, context) >= fewest_trips_for_a_copy && !multiplies_matrices(stmt) &&
                          !is_near_product(stmt, host);
    append(result, may_gain ? with_small_inputs_reordered(stmt, context) : Block{stmt});
  }
  return result;
}

}  // namespace warploom
